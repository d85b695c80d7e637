"""A researcher's HTTP client for a real server. It honours cookie attributes, as a browser does."""

import io
import re
import urllib.parse
import urllib.request
from http.cookiejar import CookieJar

from werkzeug.datastructures import FileStorage
from werkzeug.test import encode_multipart

from tests.harness.flask_client import PASSWORD


class ResearcherHttpClient:
    def __init__(self, base_url, ssl_context=None):
        self.base_url = base_url
        self.cookies = CookieJar()
        self._opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}),
            urllib.request.HTTPSHandler(context=ssl_context),
            urllib.request.HTTPCookieProcessor(self.cookies),
        )

    def open(self, path, body=None, **headers):
        """Request `path`, following redirects. Raise HTTPError for an error status."""
        headers["Referer"] = f"{self.base_url}/"
        return self._opener.open(
            urllib.request.Request(self.base_url + path, body, headers), timeout=30
        )

    def fetch(self, path, body=None, **headers):
        with self.open(path, body, **headers) as response:
            response.text = response.read().decode()
        return response

    def submit(self, path, **fields):
        return self.fetch(path, urllib.parse.urlencode(self._add_csrf_token(fields)).encode())

    def upload(self, path, filename, content, **fields):
        fields["file"] = FileStorage(io.BytesIO(content), filename)
        boundary, body = encode_multipart(self._add_csrf_token(fields))
        return self.fetch(
            path, body, **{"Content-Type": f"multipart/form-data; boundary={boundary}"}
        )

    def _add_csrf_token(self, fields):
        token = re.search(r'name="csrf_token" value="([^"]+)"', self.fetch("/login").text)[1]
        return {"csrf_token": token, **fields}

    def sign_up(self, token, name="owner"):
        assert (
            self.submit(f"/welcome/{token}", name=name, password=PASSWORD).url
            == f"{self.base_url}/"
        )
        return self
