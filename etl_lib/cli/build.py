"""Defines `speech-etl build`."""

import time
from collections.abc import Mapping
from typing import Annotated, Any

import typer

from etl_lib.cli.options import ConfigOption, DatasetArgument, JsonOption, SetOption
from etl_lib.cli.screen import say, say_json, say_summary, say_table
from etl_lib.cli.without_pandas import show_pandas
from etl_lib.wording import duration, plural, shorten, some

_LISTS_SHOWN = 12


def build(
    source: Annotated[str, typer.Argument(help="The corpus: a folder or a manifest, local or in a bucket.")],
    dataset: DatasetArgument,
    config: ConfigOption = None,
    assignments: SetOption = None,
    partition: Annotated[
        str | None, typer.Option(metavar="NAME", help="The partition to build. The default is main.")
    ] = None,
    date: Annotated[
        str | None, typer.Option(metavar="YYYY-MM-DD", help="The day for a {date} in SOURCE: today by default.")
    ] = None,
    workers: Annotated[
        int | None, typer.Option(min=1, help="How many threads to use. By default, one for each core.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Say how SOURCE is read and what would change, and write nothing.")
    ] = False,
    confirm_removal: Annotated[
        bool, typer.Option("--confirm-removal", help="Go on though the source has lost much, or an exclusion has gone.")
    ] = False,
    repair: Annotated[bool, typer.Option("--repair", help="Replace the files that verify finds damaged.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Bring a dataset up to date with a corpus, paying only for what changed."""
    started = time.monotonic()
    from etl_lib.building.build import report_build
    from etl_lib.building.changes.preview import preview
    from etl_lib.building.runtime.dates import parse_day
    from etl_lib.building.runtime.request import make_request
    from etl_lib.settings import read_overrides

    overrides, day = read_overrides(config, assignments or ()), None if date is None else parse_day(date)
    request = make_request(source, dataset, overrides, partition, day, confirm_removal=confirm_removal, repair=repair)
    if request.of_functions:
        show_pandas()
    result = preview(request) if dry_run else report_build(request, workers)
    if as_json:
        say_json(result)
    elif dry_run:
        _say_forecast(result["dry_run"])
    elif request.dated and request.partition not in result["partitions"] and not result["published"]:
        say(f"There is no data at {request.source}. Nothing was published.")
    else:
        say_summary(result)
        say()
        say(_closing_line(result, time.monotonic() - started))


def _closing_line(result: Mapping[str, Any], seconds: float) -> str:
    if not result["published"]:
        return f"Nothing changed: version {result['version']} is still current."
    changes = ", ".join(f"{tally['utterances']:,} {name}" for name, tally in result["changes"].items())
    work = f"{plural(result['extracted'], 'utterance')} decoded, {plural(result['shards_written'], 'shard')} written"
    return f"Published version {result['version']} in {seconds:.1f} s: {changes}; {work}."


def _say_reading(source: Mapping[str, Any]) -> None:
    say(f"Layout      {source['layout']}, with {plural(source['listed'], 'utterance')}")
    lists = list(source["lists"].items())
    for path, columns in lists[:_LISTS_SHOWN]:
        say(f"Read        {path}" + (": " if columns else "") + ", ".join(map(" = ".join, columns.items())))
    if len(lists) > _LISTS_SHOWN:
        say(f"            and {len(lists) - _LISTS_SHOWN:,} more; see --json")
    if source["kept_columns"]:
        say(f"Kept        {some(source['kept_columns'], 20)}")
    say("Speakers    " + (f"such as {some(source['speakers'])}" if source["speakers"] else "unknown"))
    rule = "the corpus's own" if source["split_by"] == "corpus" else "by {split_by}: {split_why}".format(**source)
    say(f"Splits      {rule}")
    say()
    rows = [(name, f"{split['utterances']:,}", f"{split['speakers']:,}") for name, split in source["splits"].items()]
    say_table(("split", "utterances", "speakers"), rows)
    say()
    for row in source["transcripts"]:
        say(f"  {shorten(row['id'])}")
        say(f"    as typed    {shorten(' '.join(row['raw_text'].split()), 100)}")
        say(f"    normalised  {shorten(row['text'], 100)}")
    say()
    for reason, rejects in source["rejects"].items():
        say(f"Reject      {rejects['utterances']:,} {reason}, such as {rejects['example']}")
    for message in source["passed_over"]:
        say(f"Passed over {message}")
    for message in source["notes"]:
        say(f"Note        {message}")
    if source["rejects"] or source["passed_over"] or source["notes"]:
        say()


def _say_forecast(forecast: Mapping[str, Any]) -> None:
    if forecast["source"]:
        _say_reading(forecast["source"])
    if not forecast["would_publish"] and not forecast["refusals"]:
        say("Nothing would change.")
        return
    say("Utterances: {added:,} added, {removed:,} removed.".format(**forecast))
    say("Changed: {changed_audio:,} in their audio, {changed_text:,} in their text.".format(**forecast))
    for key, (old, new) in forecast["settings"].items():
        say(f"{key} would change from {old} to {new}.")
    for path in forecast["to_repair"]:
        say(f"{path} would be replaced.")
    length = duration(3600 * forecast["hours_to_decode"])
    say(f"To decode: {plural(forecast['to_decode'], 'utterance')}, about {length}.")
    if forecast["to_cut"]:
        say(f"To cut: {plural(forecast['to_cut'], 'recording')}. Their new pieces are not counted above.")
    for name, count in forecast["to_compute"].items():
        say(f"To compute with {name}: {plural(count, 'utterance')}.")
    for refusal in forecast["refusals"]:
        say(f"The build would be refused: {refusal}")
    say("This was a dry run: nothing was written.")
