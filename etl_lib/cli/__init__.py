"""Defines the `speech-etl` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import atexit
import gc
import logging
import os
import sys
from collections.abc import Callable

import typer

from etl_lib.cli import annotating, build, export, inspect, models, removal, setup, training, versions
from etl_lib.cli.screen import printable
from etl_lib.cli.without_pandas import hide_pandas
from etl_lib.errors import SpeechEtlError

app = typer.Typer(
    help="Keep a speech corpus ready for training: checked, versioned TFRecord shards.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

_PANELS: dict[str, tuple[Callable[..., None], ...]] = {
    "Get started": (setup.demo, setup.init),
    "Build and train": (build.build, training.train, training.transcribe, export.export),
    "Compare models": (models.models, models.evaluate),
    "Look and check": (inspect.show, inspect.report, inspect.verify, inspect.count),
    "Versions": (versions.log, versions.diff, versions.rollback, versions.expire),
    "Correct": (annotating.review, annotating.annotate),
    "Take data out": (removal.exclude, removal.forget, removal.drop),
}
for _panel, _commands in _PANELS.items():
    for _command in _commands:
        app.command(rich_help_panel=_panel)(_command)


class _Stderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(printable(record.getMessage()), file=sys.stderr, flush=True)


def main() -> None:
    # Our threads are the parallelism; a BLAS pool would only cost start-up time and fight them for the cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")  # looking for them reads every installed package
    # Imports make many lasting objects, and Numba's a million. Searching them for cycles, then and at exit, is slow.
    gc.set_threshold(500_000)
    atexit.register(gc.freeze)
    if sys.argv[1:2] == ["build"]:  # that import is a quarter of a refresh with no change
        hide_pandas()
    log = logging.getLogger("etl_lib")
    log.setLevel(logging.INFO)
    log.handlers, log.propagate = [_Stderr()], False
    logging.getLogger("gcsfs").setLevel(logging.CRITICAL)  # it logs a traceback for each error that it then raises
    try:
        app(prog_name="speech-etl")
    except SpeechEtlError as error:
        log.error("Error: %s", error)
        sys.exit(error.exit_status)
