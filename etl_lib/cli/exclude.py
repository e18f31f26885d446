"""`speech-etl exclude`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from etl_lib.cli.options import DatasetArgument
from etl_lib.cli.screen import say
from etl_lib.errors import UsageError
from etl_lib.wording import plural


def exclude(
    dataset: DatasetArgument,
    ids: Annotated[list[str] | None, typer.Option("--id", metavar="ID", help="An utterance; may be repeated.")] = None,
    speakers: Annotated[
        list[str] | None, typer.Option("--speaker", metavar="NAME", help="A speaker; may be repeated.")
    ] = None,
    table: Annotated[
        Path | None, typer.Option("--from", metavar="CSV", help="A table of ids, such as `show --findings` prints.")
    ] = None,
    check: Annotated[str | None, typer.Option(metavar="NAME", help="Take only this check's rows of the CSV.")] = None,
    undo: Annotated[bool, typer.Option("--undo", help="Take these names off the list instead.")] = False,
    print_list: Annotated[bool, typer.Option("--list", help="Print the list as CSV, and change nothing.")] = False,
) -> None:
    """Publish a version without some utterances or speakers, and keep them out. It needs no source."""
    given = bool(ids or speakers or table)
    if print_list == given or (print_list and undo):
        raise UsageError("Name what to exclude or to undo, with --id, --speaker or --from. Or give --list alone.")
    if check is not None and not table:
        raise UsageError("--check chooses among the rows of a CSV. Give one with --from.")
    import pyarrow as pa

    from etl_lib.catalog import history
    from etl_lib.storage import open_store
    from etl_lib.text.cells import to_csv
    from etl_lib.upkeep import exclude as step
    from etl_lib.upkeep.names import Name, read_names

    store = open_store(dataset)
    if print_list:
        rows = [
            {name.kind[:-1]: name.value, "partition": name.partition or None} for name in step.listed_exclusions(store)
        ]
        schema = pa.schema([(name, pa.string()) for name in ("id", "speaker", "partition")])
        sys.stdout.buffer.writelines(to_csv(schema.names, [pa.Table.from_pylist(rows, schema)]))
        return
    names = [*(Name("ids", each) for each in ids or ()), *(Name("speakers", each) for each in speakers or ())]
    if bad := [name.value for name in names if not name.value or any("\ud800" <= c <= "\udfff" for c in name.value)]:
        raise UsageError(f"{bad[0]!r} cannot be an id or a speaker: it is empty, or is not UTF-8 text.")
    if not (names := names + (read_names(table, check) if table else [])):
        say(f"{table} names nothing. Nothing changed.")
        return
    outcome = step.exclude(store, names, undo)
    if not outcome.version:
        say("The dataset has no version yet. Its first build will follow this list.")
    elif not outcome.published:
        say(f"Nothing changed: these are on the list already, and version {outcome.version} is still current.")
    else:
        version = history.read_version(store, outcome.version)
        came, went = version.changes.added.utterances, version.changes.removed.utterances
        done = f"{plural(came, 'utterance')} brought back" if undo else f"{plural(went, 'utterance')} taken out"
        say(f"Published version {version.number}: {done}, {version.accepted:,} accepted.")
        if not undo:
            say("They stay out of every later version, until the same command is run with --undo.")
