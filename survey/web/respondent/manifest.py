"""The web app manifest, which makes the shared-device form installable.

Browsers exempt an installed app from the storage eviction that would erase queued reports.
"""

import json

from survey.questionnaire.models.survey import Survey
from survey.services import urls
from survey.web.respondent import assets

MANIFEST_NAME = "manifest.webmanifest"
MANIFEST_MEDIA_TYPE = "application/manifest+json"
# `--page` in page.css.
BACKGROUND_COLOR = "#f6f5f1"


def render_manifest(survey: Survey, root: str, language: str, query_string: str) -> bytes:
    """Return the manifest of an app that opens the form of `survey` with `query_string`."""
    form_url = urls.build_form_url(root, survey)
    manifest = {
        "name": survey.translate(language).title,
        "lang": language,
        "start_url": form_url + query_string,
        "scope": form_url,
        "display": "standalone",
        "background_color": BACKGROUND_COLOR,
        "theme_color": BACKGROUND_COLOR,
        "icons": [
            {
                "src": assets.build_asset_url(root, name),
                "sizes": f"{width}x{width}",
                "type": "image/png",
                "purpose": "any maskable",
            }
            for width, name in assets.ICON_NAMES_BY_WIDTH.items()
        ],
    }
    return json.dumps(manifest, ensure_ascii=False).encode()
