"""Invariants of every survey page: HTML escaping, path prefixes and query validation."""

import re
from xml.etree import ElementTree

from hypothesis import given
from hypothesis import strategies as st

from survey.services.accounts import authentication
from tests.harness.factories import make_choice, make_yes_no
from tests.harness.flask_client import SiteClient, make_site_app
from tests.harness.processes import sqlite_only
from tests.web.researcher.factories import SURVEY_PATH, create_simulated_reports

XSS_PAYLOAD = '<img src=x onerror="alert(1)">'
PAGE_PATHS = [
    *("", "build", "about", "questions/faculty", "plan", "simulation", "share", "access", "report"),
    *("groups?population.North=1&population.South=3", "crosstab?rows=smokes&columns=faculty"),
    *("weights", "regression?outcome=smokes&predictor=faculty&predictor=audience"),
    *("regression?formula=smokes~audience", "preview", "translation?language=es", "delete"),
]


def test_user_text_is_escaped_on_every_page(owner, database):
    texts = dict.fromkeys(
        ("title", "intro", "consent", "contact", "thanks", "completion_code"), XSS_PAYLOAD
    )
    question = make_choice(
        text=XSS_PAYLOAD, hint=XSS_PAYLOAD, options=[XSS_PAYLOAD, "</script><img>"]
    )
    create_simulated_reports(
        database, 900, make_yes_no(), question, audiences=["North", "South"], **texts
    )
    for path in [
        "/",
        "/s/habits",
        "/s/habits/privacy",
        *(f"{SURVEY_PATH}/{page}" for page in PAGE_PATHS),
    ]:
        response = owner.get(path)
        assert response.status_code == 200, path
        assert "<img src=x" not in response.text, path
        assert "<img>" not in response.text, path
    svg_root = ElementTree.fromstring(owner.get(f"{SURVEY_PATH}/charts/faculty.svg").data)
    assert XSS_PAYLOAD in svg_root.itertext()


@sqlite_only
def test_every_link_includes_the_path_prefix(settings, database):
    create_simulated_reports(database, 900)
    app = make_site_app(
        settings.model_copy(update={"public_url": "http://localhost/research"}), database
    )
    client = SiteClient(app)
    page = client.get(f"/research/welcome/{authentication.create_account(database, 'owner')}")
    fields = {
        "csrf_token": page.text.split('"csrf_token" value="')[1].split('"')[0],
        "password": "long enough to pass",
    }
    assert client.post(page.request.path, data=fields).location == "/research/"
    for path in [
        "/",
        "/new",
        "/account",
        "/s/habits",
        "/s/habits/privacy",
        *(f"{SURVEY_PATH}/{page}" for page in PAGE_PATHS),
    ]:
        response = client.get(f"/research{path}")
        assert response.status_code == 200, path
        assert not re.findall(r'(?:="|localhost)/(?!research)\S*', response.text), path


def test_no_query_parameter_causes_a_server_error(owner, database):
    create_simulated_reports(database, 300)
    param_names = [
        "confidence",
        "margin",
        "prevalence",
        "respondents",
        "difference",
        "seed",
        "question",
        "rows",
        "formula",
        *("reference", "by", "where", "weight", "outcome", "unadjusted"),
        "population.North",
        "lang",
        "audience",
    ]
    value_strategy = st.text(max_size=8) | st.sampled_from(
        ["0", "-1", "1e400", "1e30", "nan", "1,000", "0,9", "99.99", "smokes"]
    )

    @given(
        st.sampled_from(
            [
                "",
                "plan",
                "simulation",
                "groups",
                "crosstab",
                "regression",
                "estimates.csv",
                "report",
            ]
        ),
        st.sampled_from(param_names),
        value_strategy,
    )
    def assert_no_server_error(page, name, value):
        assert owner.get(f"{SURVEY_PATH}/{page}", query_string={name: value}).status_code in (
            200,
            400,
        )

    assert_no_server_error()
