"""Defines `annotate`."""

import sys
from typing import Annotated

import typer

from etl_lib.cli.options import DatasetArgument, FunctionsOption, JsonOption, given_functions
from etl_lib.cli.screen import say, say_json
from etl_lib.errors import UsageError
from etl_lib.wording import plural


def annotate(
    dataset: DatasetArgument,
    file: Annotated[
        str | None,
        typer.Argument(metavar="FILE", help="A table with id, and any of text, decision and your own columns."),
    ] = None,
    undo: Annotated[bool, typer.Option("--undo", help="Take back what the table says.")] = False,
    print_list: Annotated[
        bool, typer.Option("--list", help="Print all annotations as CSV, and change nothing.")
    ] = False,
    config: FunctionsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Publish a version with corrected transcripts, decisions and new columns, by id. It needs no source."""
    if print_list == bool(file) or (print_list and (undo or config or as_json)):
        raise UsageError("Give a table of annotations, or --list alone.")
    from etl_lib.catalog import history
    from etl_lib.maintenance import annotate as step
    from etl_lib.report.summary import summarize
    from etl_lib.storage import open_store
    from etl_lib.text.cells import to_csv

    store = open_store(dataset)
    if not file:
        sys.stdout.buffer.writelines(to_csv(*step.listed_annotations(store)))
        return
    result = step.annotate(store, file, undo, given_functions(config))
    version = history.read_version(store, result.outcome.version)
    if as_json:
        own = {"annotated": result.changed, "unknown": [name.value for name in result.unknown]}
        say_json(summarize(store, version) | result.outcome.model_dump() | own | {"passed_over": result.passed_over})
    elif not result.outcome.published:
        say(f"Nothing changed: the dataset has all that already, and version {version.number} is still current.")
    else:
        changes = ", ".join(f"{tally.utterances:,} {kind}" for kind, tally in version.changes)
        done = f"the annotations of {plural(result.changed, 'utterance')} {'taken back' if undo else 'stored'}"
        say(f"Published version {version.number}, with {done}: {changes}; {version.accepted:,} accepted.")
        for skipped in version.skipped:
            if skipped.check in version.functions:
                say(f"Not run     {skipped.check}: {skipped.why}")
