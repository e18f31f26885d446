"""The earlier releases, to write what today's code must read."""

import json
import os
import subprocess
import sys
import zipfile
from dataclasses import dataclass
from pathlib import Path

import pytest

FIRST_RELEASE, SECOND_RELEASE = "61faf56", "cd8ae10"

# Today's code is installed too, so each run first makes sure that it is the old code that it imported.
_MAIN = """
import pathlib, sys
from etl_lib import cli
assert pathlib.Path(cli.__file__).is_relative_to(sys.argv.pop(1)), f"{cli.__file__} is not the release's"
cli.main()
"""


@dataclass(frozen=True)
class Release:
    """An earlier release's command line, in a child process. Give it absolute paths."""

    folder: Path

    def run(self, *arguments):
        """The finished process, whatever its exit status."""
        command = [sys.executable, "-c", _MAIN, self.folder, *map(str, arguments)]
        environment = os.environ | {"PYTHONPATH": str(self.folder)}
        return subprocess.run(command, cwd=self.folder, env=environment, capture_output=True, text=True, timeout=600)

    def succeed(self, *arguments):
        result = self.run(*arguments)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def ask(self, *arguments):
        return json.loads(self.succeed(*arguments, "--json"))


@pytest.fixture(scope="session")
def first_release(tmp_path_factory):
    """The release that wrote format 1."""
    return _from_history(FIRST_RELEASE, tmp_path_factory.mktemp("release").resolve())


@pytest.fixture(scope="session")
def second_release(tmp_path_factory):
    """The release that wrote format 2."""
    return _from_history(SECOND_RELEASE, tmp_path_factory.mktemp("release").resolve())


def _from_history(commit, folder):
    command = ["git", "archive", "--output", folder / "code.zip", commit, "etl_lib"]
    result = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    if result.returncode:
        pytest.skip(f"git has no release {commit} here, as in a shallow clone: {result.stderr}")
    zipfile.ZipFile(folder / "code.zip").extractall(folder)
    return Release(folder)
