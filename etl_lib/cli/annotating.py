"""Defines `review` and `annotate`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from etl_lib.cli.options import DatasetArgument, FunctionsOption, JsonOption, given_functions
from etl_lib.cli.screen import say, say_json
from etl_lib.errors import UsageError
from etl_lib.wording import megabytes, plural


def review(
    dataset: DatasetArgument,
    output: Annotated[Path, typer.Option(metavar="PAGE", help="The HTML file to write.")],
    check: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only those of one warning, rule or reject's reason.")
    ] = None,
    where: Annotated[str | None, typer.Option(metavar="FILTER", help="The rows that meet an SQL condition.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=10_000, metavar="N", help="List only the worst N.")] = 1000,
    stopped: Annotated[bool, typer.Option("--stopped", help="Those of the last run that a check stopped.")] = False,
) -> None:
    """Write a page on which to play the doubted utterances, and to keep, correct or exclude each."""
    from etl_lib.catalog import history
    from etl_lib.catalog.forgotten import UNFINISHED, is_unfinished
    from etl_lib.maintenance.names import current_version
    from etl_lib.report import reviewing, suspects
    from etl_lib.storage import locate, open_store

    if output.is_dir() or where == "":
        raise UsageError("--output is a file, such as review.html, and --where cannot be empty.")
    version = current_version(store := open_store(dataset))
    if is_unfinished(store):
        raise UsageError(UNFINISHED)
    stopped = stopped or not version.number
    with history.reading(store, version):
        find = suspects.of_stopped_run if stopped else suspects.of_version
        found = reviewing.fitting(find(store, version, check, where, limit))
        page, silent = reviewing.review_page(store, version, found, stopped)
    folder, name = locate(output)
    folder.write(name, content := page.encode())
    if not (count := len(found.rows)):
        say(f"There is nothing to review, and {output} says so. To choose utterances yourself, add --where.")
        return
    say(f"Open {output} in a browser. It has {plural(count, 'utterance')} to review ({megabytes(len(content))}).")
    if found.total > count:
        say(f"They are the worst of {found.total:,}. Once you have annotated them, the same command gives the next.")
    if silent:
        say(f"The audio of {silent:,} could not be read. The page says why.")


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
    stopped: Annotated[
        bool, typer.Option("--stopped", help="The table is about the audio and text of the last stopped run.")
    ] = False,
    config: FunctionsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Publish a version with corrected transcripts, decisions and new columns, by id. It needs no source."""
    if print_list == bool(file) or (print_list and (undo or stopped or config or as_json)):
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
    result = step.annotate(store, file, undo, given_functions(config), stopped)
    version = history.read_base(store, result.outcome.version)
    if as_json:
        own = {"annotated": result.changed, "unknown": [name.value for name in result.unknown]}
        say_json(summarize(store, version) | result.outcome.model_dump() | own | {"passed_over": result.passed_over})
    elif not version.number:
        say("The dataset has no version yet. Its first build will follow these annotations. Build again.")
    elif not result.outcome.published:
        say(f"Nothing changed: the dataset has all that already, and version {version.number} is still current.")
    else:
        changes = ", ".join(f"{tally.utterances:,} {kind}" for kind, tally in version.changes)
        done = f"the annotations of {plural(result.changed, 'utterance')} {'taken back' if undo else 'stored'}"
        say(f"Published version {version.number}, with {done}: {changes}; {version.accepted:,} accepted.")
        if result.waiting:
            say(f"Build again, to apply those of the stopped run's {plural(result.waiting, 'utterance')}.")
        for skipped in version.skipped:
            if skipped.check in version.functions:
                say(f"Not run     {skipped.check}: {skipped.why}")
