"""Someone logged in to the admin and the dashboard, without a browser."""

import html
import re

import requests


class Visitor(requests.Session):
    def __init__(self, relay, headers=None):
        super().__init__()
        self.trust_env, self.url = False, relay.url
        self.headers.update(headers or {})

    def request(self, method, path, **options):
        return super().request(method, self.url + path, timeout=90, **options)

    def submit(self, path, fields=None, **options):
        token = {"csrfmiddlewaretoken": self.cookies["relay_admin_csrf"]}
        return self.post(path, data=token | (fields or {}), **options)

    def log_in(self, name, password):
        self.get("/admin/login/")
        fields = {"username": name, "password": password, "next": "/ops/"}
        return self.submit("/admin/login/", fields, allow_redirects=False)

    def read(self, path):
        response = self.get(path)
        assert response.status_code == 200, f"{path}: {response.status_code}"
        return words(response)

    def confirm(self, path, **fields):
        """Opens a confirmation page, and submits its form."""
        hidden = re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', self.get(path).text)
        return self.submit(path, dict(hidden) | fields)


def words(response):
    """A page's text, on one line."""
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", response.text)).split())


def administrator(relay):
    visitor = Visitor(relay)
    assert visitor.log_in("admin", relay.admin_password).status_code == 302
    return visitor
