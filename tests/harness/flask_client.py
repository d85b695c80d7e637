"""An in-process test client for the site. CSRF protection stays enabled."""

import html
import re

from jinja2 import BytecodeCache
from werkzeug.test import Client

from survey.services.accounts import authentication
from survey.web.context import SiteContext
from survey.web.dispatcher import create_site_app

PASSWORD = "correct horse battery"


class InMemoryBytecodeCache(BytecodeCache):
    """Shares compiled templates among the apps of successive tests."""

    def __init__(self):
        self._code_by_key = {}

    def load_bytecode(self, bucket):
        bucket.code = self._code_by_key.get(self._build_cache_key(bucket))

    def dump_bytecode(self, bucket):
        self._code_by_key[self._build_cache_key(bucket)] = bucket.code

    def _build_cache_key(self, bucket):
        return bucket.environment.app.name, bucket.key, bucket.checksum


def make_site_app(settings, database, demo=None):
    return create_site_app(SiteContext(settings, database, demo))


def extract_page_text(response):
    """Return the text of an HTML `response`, without tags or scripts."""
    text = re.sub(r"<script.*?</script>|<[^>]+>", " ", response.text, flags=re.DOTALL)
    return html.unescape(" ".join(text.split()))


class SiteClient(Client):
    def open(self, *arguments, **options):
        return super().open(*arguments, **{"buffered": True} | options)

    def submit(self, path, fields=None, **options):
        """POST `fields` to `path` with a valid CSRF token."""
        page = self.get("/login", follow_redirects=True).text
        token = re.search(r'name="csrf_token" value="([^"]+)"', page)[1]
        return self.post(path, data={"csrf_token": token, **(fields or {})}, **options)

    def sign_in(self, name, password=PASSWORD):
        return self.submit("/login", {"sign_in_name": name, "sign_in_password": password})

    def sign_up(self, database, name):
        response = self.submit(
            f"/welcome/{authentication.create_account(database, name)}", {"password": PASSWORD}
        )
        assert response.status_code == 302
        return self
