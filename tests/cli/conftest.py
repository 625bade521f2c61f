import pytest
from click.testing import CliRunner

from relay_project.cli import main


@pytest.fixture
def run(relay):
    """Runs a command in this process, against the shared Relay, and checks its exit code."""

    def invoke(*args, exits=0, input=None, url=relay.url, key=relay.key):
        env = {"RELAY_URL": url, "RELAY_API_KEY": key}
        result = CliRunner().invoke(main, map(str, args), input, env, catch_exceptions=False)
        assert result.exit_code == exits, result.output
        return result

    return invoke
