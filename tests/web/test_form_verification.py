import pytest

from survey.settings import Settings
from survey.web.respondent import pages
from tests.harness.factories import (
    create_open_study,
    make_choice,
    make_number,
    make_score,
    make_yes_no,
)
from tests.harness.flask_client import SiteClient, make_site_app
from tests.harness.processes import serve_on_loopback


@pytest.fixture
def tampered_form_url(sqlite_database):
    """Serve the site on loopback, and yield a function that returns the form's URL.

    The function's arguments set a text replacement that applies to every response.
    """
    questions = (
        make_yes_no(),
        make_number(show_if={"smokes": ["Yes"]}),
        make_choice(type="checkboxes"),
    )
    questions += make_yes_no("staff", background=True), make_yes_no("drinks", send=False)
    create_open_study(
        sqlite_database,
        *questions,
        consent="I agree.",
        budget=4,
        scores=[make_score("drinks", "faculty", bands=[1, 2])],
        translations={"ar": {}, "pt": {}},
        completion_url="https://panel.example/done",
        panel_parameter="survey_code",
        shared_device=True,
        logo="data:image/svg+xml;base64,PHN2Zy8+",
    )
    site_client = SiteClient(make_site_app(Settings(), sqlite_database))
    replacement = ["", ""]

    def serve_tampered_response(environ, start_response):
        path = environ["PATH_INFO"]
        if replacement[0] == "redirect" and path.startswith("/s/_/"):
            start_response("302 Found", [("Location", f"/moved{path}")])
            return []
        response = site_client.get(
            path.removeprefix("/moved"), query_string=environ["QUERY_STRING"]
        )
        response.headers.pop("Content-Length")
        start_response(
            response.status,
            [(name, value.replace(*replacement)) for name, value in response.headers],
        )
        return [response.text.replace(*replacement).encode()]

    def configure_replacement(old="", new=""):
        replacement[:] = old, new
        return f"{origin}/s/habits"

    with serve_on_loopback(serve_tampered_response) as origin:
        yield configure_replacement


@pytest.mark.parametrize("language", ["en", "ar", "pt"])
def test_verify_accepts_an_unaltered_form_and_prints_its_odds(tampered_form_url, run_cli, language):
    result = run_cli(
        "verify", f"{tampered_form_url()}?lang={language}&from=Médecine", "--format", "csv"
    )
    assert "smokes,2.197224577,at most 90 in 100 sure" in result.stdout
    assert "(whole report),4,at most 99 in 100 sure" in result.stdout
    assert "staff,2.944438979,not protected" in result.stdout
    assert "drinks,1.098612289,at most 75 in 100 sure" in result.stdout
    assert "this one fetch" in result.stderr


@pytest.mark.parametrize(
    ("old", "new", "expected_error"),
    [
        ("sampleUniform() < getMatchProbability(index, score)", "true", "randomizer.js differs"),
        ("redirect", "redirect", "is redirected"),
        ("</main>", "<script>steal()</script></main>", "steal()"),
        ("</main>", '<img src="/pixel"></main>', "pixel"),
        ("</title>", '<b class="</title><script src=/x.js></script>"></b></title>', "x.js"),
        ("<body>", '<body oninput="steal()">', "oninput"),
        ('integrity="sha256-', 'integrity="md5-', "md5"),
        ('method="dialog"', 'method="post"', "post"),
        ('name="q-smokes" value="1"', 'name="q-smokes" value="7"', '"7"'),
        (
            "const NAVIGATION_TIMEOUT_MS",
            "steal(); const NAVIGATION_TIMEOUT_MS",
            "worker.js differs",
        ),
        ('id="logo" src="data:', 'id="logo" src="https://other.example/', "malformed"),
        ("form-action 'none'", "form-action *", "Content-Security-Policy"),
        ('"epsilon":1.0986122886681098', '"epsilon":2.1972245773362196', "HTML differs"),
        ('"step":1.0986122886681098', '"step":null', "does not guarantee"),
        (
            '"name":"smokes","options":2',
            '"name":"smokes","background":true,"options":2',
            "does not guarantee",
        ),
        ('"cuts":[1.0,2.0]', '"cuts":[1.0,3.0]', "HTML differs"),
        ('"size":1', '"size":0', "does not guarantee"),
        ('"size":1', '"size":1e-9', "malformed"),
        ('"root":""', '"root":"//other.example"', "malformed"),
        ('"items":[1]', '"items":[0]', "HTML differs"),
        ("at most 90 in", "at most 60 in", "60 in"),
    ],
)
def test_verify_rejects_a_tampered_form(tampered_form_url, run_cli, old, new, expected_error):
    assert expected_error in run_cli("verify", tampered_form_url(old, new), status=1).stderr


def test_verify_rejects_an_altered_service_worker(tampered_form_url, run_cli, monkeypatch):
    assert "PASSED" in run_cli("verify", f"{tampered_form_url()}?device=shared").stderr
    # A page can deny that the survey has shared devices, and still install a worker.
    monkeypatch.setattr(pages, "OMITTED_SURVEY_KEYS", (*pages.OMITTED_SURVEY_KEYS, "shared_device"))
    url = tampered_form_url("const NAVIGATION_TIMEOUT_MS", "steal(); const NAVIGATION_TIMEOUT_MS")
    assert "worker.js differs" in run_cli("verify", f"{url}?device=shared&lang=pt", status=1).stderr


def test_verify_rejects_an_altered_manifest(tampered_form_url, run_cli):
    url = tampered_form_url('"start_url": "/s/habits', '"start_url": "/s/habits/other')
    result = run_cli("verify", f"{url}?device=shared", status=1)
    assert "manifest.webmanifest differs" in result.stderr


def test_verify_prints_per_wave_and_all_waves_odds(sqlite_database, run_cli):
    create_open_study(
        sqlite_database, make_yes_no(), audiences=["W1", "W2", "W3", "W4"], waves=True
    )
    with serve_on_loopback(make_site_app(Settings(), sqlite_database)) as origin:
        result = run_cli("verify", f"{origin}/s/habits?audience=W2", "--format", "csv")
    expected_row = "smokes,1.098612289,at most 75 in 100 sure,4.394449155,at most 99 in 100 sure"
    assert expected_row in result.stdout
    assert "has 4 waves" in result.stderr


def test_verify_rejects_a_url_that_is_not_a_form(tampered_form_url, run_cli):
    assert (
        "not a survey's form"
        in run_cli("verify", f"{tampered_form_url()}/privacy", status=1).stderr
    )
    assert "starting with https://" in run_cli("verify", "habits", status=1).stderr
