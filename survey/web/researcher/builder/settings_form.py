"""The form for a survey's settings: text, logo, language and privacy."""

import base64

from flask import request
from werkzeug.datastructures import FileStorage
from wtforms import (
    BooleanField,
    HiddenField,
    SelectField,
    StringField,
    TextAreaField,
)

from survey.errors import SurveyError
from survey.questionnaire.editing import translation_edits
from survey.questionnaire.models.parsing import parse_survey
from survey.questionnaire.models.survey import Survey
from survey.questionnaire.models.validators import MAX_LOGO_BYTES
from survey.web.researcher.builder.privacy_form import PrivacyLevelForm
from survey.web.researcher.core.base_forms import (
    LONG_TEXTAREA_ATTRIBUTES,
    SHORT_TEXTAREA_ATTRIBUTES,
    create_upload_field,
)
from survey.web.researcher.core.language_names import build_language_names
from survey.web.researcher.core.merging_form import MergingForm

TEXT_FIELD_NAMES = (
    "title",
    "institution",
    "intro",
    "consent",
    "help",
    "contact",
    "thanks",
    "screened_out",
    "retention",
)
LOGO_MEDIA_TYPES = ("image/png", "image/jpeg", "image/webp", "image/svg+xml")


class SurveySettingsForm(MergingForm, PrivacyLevelForm):
    linked_fields = frozenset({"level", "epsilon"})

    title = StringField("Title")
    slug = StringField("Link name", description="The end of the survey's link. Respondents see it.")
    language = SelectField("Main language", validate_choice=False)
    institution = StringField("Institution", description="Optional. Shown above the title.")
    logo = create_upload_field(
        "Logo", MAX_LOGO_BYTES, "PNG, JPEG, WebP or SVG.", accept=",".join(LOGO_MEDIA_TYPES)
    )
    # Keeps the uploaded logo when the page is rendered with errors, which clears the file input.
    unsaved_logo = HiddenField()
    without_logo = BooleanField("Remove the logo")
    intro = TextAreaField(
        "Introduction",
        description="Who is asking, why, and how long it takes.",
        render_kw=LONG_TEXTAREA_ATTRIBUTES,
    )
    consent = TextAreaField(
        "Consent",
        description="If you write any, it gets the first page, and people can agree or decline.",
        render_kw=LONG_TEXTAREA_ATTRIBUTES,
    )
    help = TextAreaField(
        "Help",
        description="Stands on every page. For a helpline, say.",
        render_kw=SHORT_TEXTAREA_ATTRIBUTES,
    )
    contact = TextAreaField(
        "Contact", description="Whom to ask about the survey.", render_kw=SHORT_TEXTAREA_ATTRIBUTES
    )
    thanks = TextAreaField("Thank-you text", render_kw=SHORT_TEXTAREA_ATTRIBUTES)
    screened_out = TextAreaField(
        "Text for those who are not eligible", render_kw=SHORT_TEXTAREA_ATTRIBUTES
    )
    retention = TextAreaField(
        "How long reports are kept",
        description="For the privacy sheet. Deleting them is up to you.",
        render_kw=SHORT_TEXTAREA_ATTRIBUTES,
    )
    budget = StringField(
        "Whole-report budget",
        description="The ε of all answers together. If they add up to more, each gets noisier.",
    )

    def __init__(self, survey: Survey) -> None:
        overrides = {"budget": f"{survey.budget:.15g}", "logo": None}
        super().__init__(
            survey.model_dump() | self.build_initial_privacy_data(survey.epsilon) | overrides
        )
        self.language.choices = build_language_names(*survey.languages)

    def apply_to_survey(self, survey: Survey, is_frozen: bool) -> Survey:
        """Return `survey` with the posted settings. If `is_frozen`, keep its slug, budget and ε."""
        if file := request.files.get("logo"):
            self.unsaved_logo.data = _encode_logo_data_url(file)
        self.check_not_stale()
        data = self.merge_into(survey.to_data(), *TEXT_FIELD_NAMES)
        if self.unsaved_logo.data:
            data["logo"] = self.unsaved_logo.data
        elif self.without_logo.data:
            data["logo"] = None
        if not is_frozen:
            data.pop("epsilon", None)
            data = self.merge_into(data, "slug", "budget") | self.to_epsilon_data()
        return translation_edits.set_main_language(
            parse_survey(data), self.language.data or survey.language
        )


def _encode_logo_data_url(file: FileStorage) -> str:
    content = file.read(MAX_LOGO_BYTES + 1)
    if file.mimetype not in LOGO_MEDIA_TYPES or len(content) > MAX_LOGO_BYTES:
        raise SurveyError(
            f"The logo must be a PNG, JPEG, WebP or SVG file of up to {MAX_LOGO_BYTES // 1000} KB."
        )
    return f"data:{file.mimetype};base64,{base64.b64encode(content).decode()}"
