"""An upgrade from the first release, which Git's history holds: python -m benchmarks.upgrade

That release is installed, stores a job of every status, and is killed in the middle of one. This
version must then open its backup and its data folder whole, and run the examples in its manual.
"""

import subprocess
import sys
import tempfile
import venv
from copy import deepcopy
from pathlib import Path

from tests.deploy.kept_data import assert_all_is_kept
from tests.deploy.make_kept_backup import fill
from tests.harness import Relay, Upstream
from tests.harness.examples import ROOT

RELEASE = "326c7b5"
TESTS_OF_EXAMPLES = (
    "tests/test_readme.py::test_the_first_call_and_the_first_job",
    "tests/api/test_docs.py::test_the_examples_run",
    "tests/cli/test_commands.py::test_the_examples_in_the_docs_run",
    "tests/client/test_docs.py",
    "tests/jobs/test_docs.py",
    "tests/recipes",
)


def unpack(folder, *paths):
    """Those files of the release, or all of them."""
    folder.mkdir()
    archive = subprocess.check_output(["git", "archive", RELEASE, *paths], cwd=ROOT)
    subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)


def install(folder):
    """Returns the release's `relay` command."""
    unpack(folder)
    venv.create(folder / "venv", with_pip=True)
    python = folder / "venv/bin/python"
    pip = [python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    subprocess.run([*pip, "-r", "requirements.txt", "."], cwd=folder, check=True)
    return python, "-m", "relay_project"


def check_stored_data(old_command, scratch):
    killed, restored, backup = scratch / "killed", scratch / "restored", scratch / "backup.tar"
    with Upstream() as upstream, Relay(data_dir=killed, command=old_command) as old:
        notes = fill(old, upstream)
        old.cli("backup", backup).check_returncode()
        old.kill()
    restorer = Relay(data_dir=restored)
    restorer.cli("restore", backup).check_returncode()
    restorer.close()
    for folder, name in ((killed, "data folder"), (restored, "backup")):
        with Upstream() as upstream, Relay(data_dir=folder) as new:
            assert_all_is_kept(new, upstream, deepcopy(notes))
        print(f"The {name} of {RELEASE} opens whole.", flush=True)


def check_examples(folder):
    """The release's own tests of its manual find none of its code here, so they use this one."""
    unpack(folder, "README.md", "docs", "tests", "pyproject.toml")
    # Its test compares a whole callback with the sample. The changelog names these new fields.
    page, field = folder / "docs/jobs.md", '"attempts_count": 1,'
    added = '"ref": null, "batch": null, "note": null,'
    page.write_text(page.read_text("utf-8").replace(field, field + added), "utf-8")
    pytest = [sys.executable, "-m", "pytest", "--quiet", *TESTS_OF_EXAMPLES]
    subprocess.run(pytest, cwd=folder, check=True)
    print(f"The examples of {RELEASE} run.")


def main():
    with tempfile.TemporaryDirectory(prefix="relay-upgrade-") as name:
        scratch = Path(name)
        check_stored_data(install(scratch / "release"), scratch)
        check_examples(scratch / "manual")


if __name__ == "__main__":
    main()
