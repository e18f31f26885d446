import json
import logging
import sys
from dataclasses import dataclass

import pandas  # noqa: F401 (before a build hides it from this whole process)
import pytest

from etl_lib.cli import main


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def cli(monkeypatch, capfd):
    """Runs `speech-etl` in this process. Any exception but the exit would be a traceback, and fails the test."""
    log = logging.getLogger("etl_lib")
    for name in ("handlers", "propagate", "level"):
        monkeypatch.setattr(log, name, getattr(log, name))

    def run(*arguments):
        monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
        monkeypatch.setattr(sys, "argv", ["speech-etl", *map(str, arguments)])
        capfd.readouterr()
        with pytest.raises(SystemExit) as end:
            main()
        return Result(end.value.code, *capfd.readouterr())

    return run
