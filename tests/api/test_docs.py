"""docs/routes.md is whole, and its examples run."""

import json
import re

from routes_app.api.routes import RouteSerializer
from tests.api.support import new_name
from tests.harness.examples import ROOT, examples_in

PAGE = (ROOT / "docs/routes.md").read_text("utf-8")


def test_every_field_of_a_route_has_a_row():
    writable = {name for name, field in RouteSerializer().fields.items() if not field.read_only}
    assert writable <= set(re.findall(r"^\| `(\w+)` \|", PAGE, re.MULTILINE))


def test_the_table_of_errors_is_the_sources():
    packages = ("relay_project", "routes_app", "delivery")
    source = "".join(f.read_text("utf-8") for p in packages for f in (ROOT / p).rglob("*.py"))
    raised = set(re.findall(r'Problem\(\s*(\d{3}),\s*"(\w+)"', source))
    assert set(re.findall(r"^\| (\d{3}) \| `(\w+)` \|", PAGE, re.MULTILINE)) == raised


def test_the_examples_run(relay, upstream):
    name = new_name()
    replace = {"https://api.example.com": upstream.url, "shop": name}
    printed = {
        heading: json.loads(example.run(relay, replace=replace))
        for heading, (example,) in examples_in("docs/routes.md").items()
    }
    assert printed["Changing a route"]["max_attempts"] == 8
    assert relay.get(f"/api/v1/relay/{name}/orders", key=printed["API keys"]["key"]).ok
    (request,) = upstream.requests
    assert (request.target, request.header("Authorization")) == ("/v1/orders", "Bearer sk-123")
