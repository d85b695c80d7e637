import pytest

from survey.errors import SurveyError
from survey.questionnaire.editing.post_launch_edits import apply_post_launch_edit
from tests.harness.factories import make_choice, make_instrument, make_survey, make_yes_no


def test_wording_and_distribution_edits_keep_frozen_design():
    frozen_instrument = make_instrument(make_choice(), audiences=["North"])
    edited_survey = make_survey(
        make_choice(options=["Art", "Law", "Science"], text="Where?"),
        audiences=["North", "South"],
        cap=9,
    )
    assert (
        apply_post_launch_edit(frozen_instrument, edited_survey).design is frozen_instrument.design
    )


@pytest.mark.parametrize(
    "edited_survey",
    [
        make_survey(make_choice(options=["Law", "Arts", "Science"]), audiences=["North"]),
        make_survey(make_choice(options=["Arts", "Law"]), audiences=["North"]),
        make_survey(make_choice(epsilon=3), audiences=["North"]),
        make_survey(make_choice(optional=True), audiences=["North"]),
        make_survey(make_choice(), make_yes_no(), audiences=["North"]),
        make_survey(make_choice(), audiences=["North"], budget=3),
        make_survey(make_choice(), audiences=["South"]),
    ],
)
def test_edit_that_changes_meaning_of_reports_is_rejected(edited_survey):
    with pytest.raises(SurveyError, match=r"make a copy|has to stay"):
        apply_post_launch_edit(make_instrument(make_choice(), audiences=["North"]), edited_survey)


def test_rewording_that_changes_scale_values_is_rejected():
    with pytest.raises(SurveyError, match="numbers that a scale's points stand for"):
        apply_post_launch_edit(
            make_instrument(make_choice(options="12", type="scale")),
            make_survey(make_choice(options="19", type="scale")),
        )
