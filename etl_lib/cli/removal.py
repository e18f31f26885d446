"""Defines `exclude`, `forget` and `drop`."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from etl_lib.cli.options import DatasetArgument, FunctionsOption, JsonOption, given_functions
from etl_lib.cli.screen import printable, say, say_json
from etl_lib.errors import UsageError
from etl_lib.wording import duration, megabytes, plural, shorten, some

if TYPE_CHECKING:
    from etl_lib.maintenance.names import Name

_GROUPS_SHOWN, _UTTERANCES_SHOWN = 50, 30

Ids = Annotated[list[str] | None, typer.Option("--id", metavar="ID", help="An utterance; may be repeated.")]
Speakers = Annotated[list[str] | None, typer.Option("--speaker", metavar="NAME", help="A speaker; may be repeated.")]
Table = Annotated[
    Path | None, typer.Option("--from", metavar="CSV", help="A table of ids, such as `show --findings` prints.")
]
Recordings = Annotated[
    list[str] | None,
    typer.Option("--recording", metavar="PATTERN", help="An audio file, such as 'calls/17*'; may be repeated."),
]
Yes = Annotated[bool, typer.Option("--yes", help="Go on without asking.")]


def _names(ids: list[str] | None, speakers: list[str] | None, table: Path | None, check: str | None) -> list[Name]:
    from etl_lib.maintenance.names import Name, read_names

    names = [*(Name("ids", value) for value in ids or ()), *(Name("speakers", value) for value in speakers or ())]
    if bad := [name.value for name in names if not name.value or any("\ud800" <= c <= "\udfff" for c in name.value)]:
        raise UsageError(f"{bad[0]!r} cannot be an id or a speaker: it is empty, or is not UTF-8 text.")
    return names + (read_names(table, check) if table else [])


def _confirm(question: str) -> None:
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    if not (answer := sys.stdin.readline() if sys.stdin else ""):
        print(file=sys.stderr)
    if answer.strip().lower() not in ("y", "yes"):
        raise UsageError("Nothing was changed. To go on without being asked, add --yes.")


def exclude(
    dataset: DatasetArgument,
    ids: Ids = None,
    speakers: Speakers = None,
    table: Table = None,
    recordings: Recordings = None,
    check: Annotated[str | None, typer.Option(metavar="NAME", help="Take only this check's rows of the CSV.")] = None,
    undo: Annotated[bool, typer.Option("--undo", help="Take these names off the list instead.")] = False,
    print_list: Annotated[bool, typer.Option("--list", help="Print the list as CSV, and change nothing.")] = False,
    config: FunctionsOption = None,
) -> None:
    """Publish a version without some utterances or speakers, and keep them out. It needs no source."""
    given = bool(ids or speakers or table or recordings)
    if print_list == given or (print_list and undo):
        raise UsageError(
            "Name what to exclude or to undo, with --recording, --id, --speaker or --from. Or give --list alone."
        )
    if check is not None and not table:
        raise UsageError("--check chooses among the rows of a CSV. Give one with --from.")
    from etl_lib.catalog import history
    from etl_lib.maintenance import exclude as step
    from etl_lib.storage import open_store
    from etl_lib.text.cells import to_csv

    store = open_store(dataset)
    if print_list:
        listed = step.listed_exclusions(store)
        sys.stdout.buffer.writelines(to_csv(listed.column_names, [listed]))
        return
    if not (names := _names(ids, speakers, table, check) + step.recording_names(store, recordings or ())):
        say(f"{table} names nothing. Nothing changed.")
        return
    outcome = step.exclude(store, names, undo, given_functions(config))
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


def forget(
    dataset: DatasetArgument,
    ids: Ids = None,
    speakers: Speakers = None,
    table: Table = None,
    recordings: Recordings = None,
    where: Annotated[str | None, typer.Option(metavar="FILTER", help="The rows that meet an SQL condition.")] = None,
    partitions: Annotated[
        list[str] | None,
        typer.Option("--partition", metavar="PATTERN", help="Only in the partitions that match; may be repeated."),
    ] = None,
    anyway: Annotated[bool, typer.Option("--anyway", help="Also keep out names that no kept version has.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what would be erased, and change nothing.")] = False,
    yes: Yes = False,
    as_json: JsonOption = False,
) -> None:
    """Erase utterances or speakers from every version, for good. With no names, finish a run that was cut short."""
    if "" in (*(recordings or ()), *(partitions or ()), where):
        raise UsageError("--recording, --where and --partition cannot be empty.")
    if where is not None and (ids or speakers or table or recordings):
        raise UsageError("--where goes with no other names. Write them into the filter, or run forget twice.")
    if partitions and not (ids or speakers or table or recordings or where):
        raise UsageError("--partition only says where to look. To erase all of a partition, add --where true.")
    from etl_lib.catalog import history
    from etl_lib.maintenance.forgetting import forget as step
    from etl_lib.maintenance.forgetting.named import Asked
    from etl_lib.storage import open_store

    store = open_store(dataset)
    asked = Asked(_names(ids, speakers, table, None), recordings or (), where, partitions or (), anyway)

    def show(plan: step.Plan) -> None:
        if not asked and plan.is_done:
            raise UsageError(
                "Name what to forget, with --id, --speaker, --from, --recording or --where. "
                "No earlier run is unfinished."
            )
        print(printable(_describe(plan.summary())), file=sys.stderr if as_json else sys.stdout, flush=True)

    def hold_to_the_answer(now: step.Plan) -> None:
        if now.rows != plan.rows:
            raise UsageError("The dataset has changed since that plan was made. Nothing was erased. Run this again.")

    if dry_run or not yes:
        show(plan := step.plan(store, asked))
        if not (dry_run or plan.is_done):
            _confirm("This cannot be undone. Erase them?")
    if not dry_run:
        plan = step.forget(store, asked, show if yes else hold_to_the_answer)
    version = history.latest_number(store)
    if as_json:
        say_json(plan.summary() | {"dry_run": dry_run, "version": version or None})
        return
    if not (dry_run or plan.is_done):
        say(
            f"Erased.{f' Version {version} is current.' * bool(version)} No build, rollback or repair brings them back."
        )
    say("\n  - ".join(["These are out of its reach, and are for you to see to:", *step.OUT_OF_REACH]))


def _describe(plan: dict[str, Any]) -> str:
    lines = ["These have been forgotten already. Nothing is left of them to erase."]
    if not plan["already_done"]:
        who = f"{plural(plan['utterances'], 'utterance')} ({duration(3600 * plan['hours'])})"
        lines = [
            f"To erase: {who}, of {plural(plan['speakers'], 'known speaker')}.",
            *_list_erased(plan["erased"]),
            f"Versions to alter: {some(list(map(str, plan['versions'])), 20) if plan['versions'] else 'none'}.",
            f"To rewrite: {plural(plan['files'], 'data file')} ({megabytes(plan['bytes'])}), and what mentions them.",
            "To delete: the files of unfinished runs, and the reports of stopped runs.",
        ]
    remarks = {
        "by_name_alone": "No kept version has these names. Whatever comes under them will stay out",
        "other_case": "These names differ only in case, and stay unless you name them too",
        "same_audio": "These have some of the same audio, and stay unless you name them too",
    }
    lines += [f"{text}: {some(plan[key], 20, 200)}." for key, text in remarks.items() if plan[key]]
    learners = {
        "These models learnt from them": [model["name"] for model in plan["models"] if model["certain"]],
        "These models may have learnt from them, in versions that have expired": [
            model["name"] for model in plan["models"] if not model["certain"]
        ],
        "These listeners learnt from a sample of speech that may include them": plan["listeners"],
    }
    for text, names in learners.items():
        lines += [f"{text}. Their weights stay as they are:", *(f"  {name}" for name in names)] if names else []
    return "\n".join(lines)


def _list_erased(rows: list[dict[str, Any]]) -> Iterator[str]:
    """Yield each speaker of each partition, with some of their utterances."""
    groups = defaultdict(list)
    for row in rows:
        groups[row["speaker"], row["partition"]].append(row)
    room = max(_UTTERANCES_SHOWN // max(len(groups), 1), 1)
    for (speaker, partition), own in sorted(groups.items())[:_GROUPS_SHOWN]:
        length = duration(sum(row["seconds"] for row in own))
        yield f"  {shorten(speaker) or 'No named speaker'}, in {partition}: {plural(len(own), 'utterance')} ({length})"
        yield from (
            f"    {shorten(row['id'])}  “{shorten(' '.join(row['raw_text'].split()), 60)}”" for row in own[:room]
        )
    if len(groups) > _GROUPS_SHOWN or any(len(own) > room for own in groups.values()):
        yield "  With --dry-run --json it lists every one."


def drop(
    dataset: DatasetArgument,
    patterns: Annotated[
        list[str],
        typer.Option("--partition", metavar="PATTERN", help="A name, or one such as '2024-*'; may be repeated."),
    ],
    yes: Yes = False,
) -> None:
    """Publish a version without some partitions. It needs no source."""
    from etl_lib.catalog import history
    from etl_lib.loader.table import matching_partitions
    from etl_lib.maintenance import drop as step
    from etl_lib.storage import open_store

    current = history.read_version(store := open_store(dataset))
    names = matching_partitions(current, patterns)
    listed = sum(current.partitions[name].listed for name in names)
    say(f"To drop: {plural(len(names), 'partition')} of {len(current.partitions):,}: {some(names, 10)}.")
    if not yes:
        _confirm(f"Take {plural(listed, 'listed utterance')} out of the dataset?")
    version = step.drop(store, names)
    say(f"Version {version.number} is without them: {version.accepted:,} accepted.")
    say("They are erased when the earlier versions expire. Until then a rollback brings them back.")
