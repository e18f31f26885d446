"""Defines `log`, `diff`, `rollback` and `expire`."""

from datetime import timedelta
from typing import Annotated

import typer

from etl_lib.cli.options import KEEP, DatasetArgument, FunctionsOption, JsonOption, given_functions
from etl_lib.cli.screen import say, say_json, say_table
from etl_lib.errors import UsageError
from etl_lib.wording import duration, megabytes, plural

_IDS_SHOWN = 5


def log(
    dataset: DatasetArgument,
    limit: Annotated[int | None, typer.Option(min=1, help="List only this many of the newest.")] = None,
    as_json: JsonOption = False,
) -> None:
    """List a dataset's versions, newest first."""
    from etl_lib.catalog.forgotten import UNFINISHED, is_unfinished
    from etl_lib.report.summary import summarize_history
    from etl_lib.storage import open_store

    entries, unfinished = summarize_history(store := open_store(dataset), limit), is_unfinished(store)
    if as_json:
        say_json([entry | {"forget_unfinished": True} for entry in entries] if unfinished else entries)
        return
    say_table(
        ("version", "created (UTC)", "records", "audio", "added", "changed", "removed", "action"),
        [
            (
                str(entry["version"]),
                entry["created"][:19].replace("T", " "),
                f"{entry['accepted']:,}",
                duration(3600 * entry["hours"]),
                *(f"{tally['utterances']:,}" for tally in entry["changes"].values()),
                entry["action"] + " (altered by forget)" * bool(entry["altered"]) + " (expired)" * entry["expired"],
            )
            for entry in entries
        ],
        text_columns=(1, 7),
    )
    if unfinished:
        say(UNFINISHED)


def diff(
    dataset: DatasetArgument,
    old: Annotated[int | None, typer.Argument(min=1, help="The older version. By default, the one before NEW.")] = None,
    new: Annotated[int | None, typer.Argument(min=1, help="The newer version. By default, the current one.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Show the utterances, hours and speakers that were added, changed and removed between two versions."""
    from etl_lib.report.summary import summarize_difference
    from etl_lib.storage import open_store

    result = summarize_difference(open_store(dataset), old, new)
    if as_json:
        say_json(result)
        return
    say(f"From version {result['old']} to version {result['new']}:")
    rows = []
    for kind in ("added", "changed", "removed"):
        tally = result[kind]
        ids = [key["id"] for key in tally["keys"][:_IDS_SHOWN]] + ["..."] * (tally["utterances"] > _IDS_SHOWN)
        rows.append(
            (kind, f"{tally['utterances']:,}", duration(3600 * tally["hours"]), f"{tally['speakers']:,}", " ".join(ids))
        )
    say_table(("", "utterances", "audio", "speakers", "ids"), rows, text_columns=(0, 4))
    for key, (before, after) in result["settings"].items():
        say(f"  {key} changed from {before} to {after}")


def rollback(
    dataset: DatasetArgument,
    version: Annotated[int, typer.Argument(min=1, help="The version to go back to.")],
    config: FunctionsOption = None,
) -> None:
    """Publish an earlier version's data again, as a new version."""
    from etl_lib.maintenance import rollback as step
    from etl_lib.settings.exclude import ExcludeSettings
    from etl_lib.storage import open_store

    published = step.rollback(open_store(dataset), version, given_functions(config))
    say(f"Published version {published.number}, with the {plural(published.accepted, 'record')} of version {version}.")
    if published.settings.exclude != ExcludeSettings():
        say("What was excluded stays out.")
    say("The next build follows the source again: correct the source first, or pause the schedule.")


def expire(
    dataset: DatasetArgument,
    keep: Annotated[int, typer.Option(min=1, help="Keep this many of the newest versions.")] = KEEP,
    keep_days: Annotated[float, typer.Option(min=0, max=36500, help="Also keep the versions of the last N days.")] = 0,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what would be freed, and delete nothing.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Free the files that no kept version needs. Versions that are being trained on are kept."""
    from etl_lib.maintenance import expiry
    from etl_lib.storage import open_store

    if keep_days != keep_days:
        raise UsageError("--keep-days is not a number.")
    result = expiry.expire(open_store(dataset), keep, timedelta(keep_days), dry_run)
    freed = sum(result.files.values())
    if as_json:
        unfinished = {"lacks_room": True} if result.lacks_room else {}
        versions = {"kept": result.kept, "pinned": result.pinned, "expired": result.expired}
        say_json(versions | {"files": len(result.files), "bytes": freed, "dry_run": dry_run} | unfinished)
        return
    expired, kept = (", ".join(map(str, numbers)) or "none" for numbers in (result.expired, result.kept))
    say(f"Versions {'to expire' if dry_run else 'expired'}: {expired}. Kept: {kept}.")
    for number in result.pinned:
        say(f"A training job is reading version {number}.")
    say(f"{'Would free' if dry_run else 'Freed'} {megabytes(freed)} in {plural(len(result.files), 'file')}.")
    if result.lacks_room:
        say("The disk is still too full to clear their warnings and their models' files. Run this again later.")
