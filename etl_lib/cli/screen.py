"""Prints results for people and for programs, on stdout."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from etl_lib.wording import duration, plural, shorten

_RECORDINGS_SHOWN = 10


def printable(text: str) -> str:
    """Spell out control characters, so that users' text cannot steer the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", lambda match: ascii(match[0])[1:-1], text)


def say(text: str = "") -> None:
    print(printable(text))


def say_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def say_table(header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: Sequence[int] = (0,)) -> None:
    """Print aligned columns: text to the left, numbers to the right."""
    lines = [header, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = (f"{cell:{'<' if at in text_columns else '>'}{widths[at]}}" for at, cell in enumerate(line))
        say(f"  {'  '.join(cells)}".rstrip())


def say_summary(summary: Mapping[str, Any]) -> None:
    """Print a version, from what `report.summary.summarize` gives."""
    from etl_lib.schema.rows import AUDIO_LAYOUT  # it loads Arrow, which `--help` must not wait for

    features = summary["settings"]["features"]
    say(f"{summary['dataset']}, version {summary['version']}")
    say()
    say_table(
        ("split", "records", "audio", "speakers", "shards"),
        [
            (
                name,
                f"{split['records']:,}",
                duration(3600 * split["hours"]),
                f"{split['speakers']:,}",
                str(len(split["shards"])),
            )
            for name, split in summary["splits"].items()
        ],
    )
    say()
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in summary["rejects"].items())
    counts = "{listed:,} listed = {accepted:,} accepted + {rejected:,} rejected".format(**summary)
    say(f"Utterances  {counts}" + (f" ({reasons}; see `show --rejects`)" if reasons else ""))
    shape = "{dim} {kind} at {sample_rate} Hz".format(**features) + (", with deltas" if features["deltas"] else "")
    tokens = f"{plural(len(summary['vocabulary']), 'token')} ({summary['settings']['text']['tokenizer']})"
    say(f"Records     {shape}; {tokens}")
    if summary["text_from"].keys() - {"source"}:
        origins = (f"{duration(3600 * texts['hours'])} from {name}" for name, texts in summary["text_from"].items())
        say(f"Text        {', '.join(origins)}")
    for name, columns in summary["functions"].items():
        say(f"Function    {name}: {', '.join(columns) or 'it has had no rows'}")
    partitions = list(summary["partitions"].items())
    for name, partition in partitions[-5:]:
        rule = "the corpus's own splits" if partition["split_by"] == "corpus" else "split by {split_by}: {split_why}"
        rule = "unlabelled where it has no transcripts" if partition["layout"] == AUDIO_LAYOUT else rule
        say(f"Partition   {name}: " + f"{{source}} ({{layout}}), {rule}".format(**partition))
    if len(partitions) > 5:
        say(f"            and {len(partitions) - 5:,} more; see `show --json`")
    _say_recordings(summary["recordings"])
    for finding in summary["findings"]:
        say(f"Warning     {finding['check']}{'' if finding['new'] else ', as before'}: {finding['message']}")
    if any(finding["utterances"] for finding in summary["findings"]):
        say("            `show --findings` lists the utterances, and `review` lets you judge each.")
    if summary["expected"]:
        say(f"Expected    {', '.join(summary['expected'])}, by checks.accept")
    for skipped in summary["skipped"]:
        if skipped["due"]:
            say("Not run     {check}: {why}".format(**skipped))
    say(f"Report      {summary['report']}")


def _say_recordings(recordings: Sequence[Mapping[str, Any]]) -> None:
    """Print the recordings of which most was left out."""

    def times(some: Sequence[Mapping[str, Any]]) -> str:
        kept, silent, lost = (duration(sum(one[key] for one in some)) for key in ("kept", "silent", "left_out"))
        words = sum(len(text.split()) for one in some for text in one["text_not_found"])
        return f"{kept} kept, {silent} silent, {lost} left out" + f"; {plural(words, 'word')} not found" * bool(words)

    worst = sorted(recordings, key=lambda one: (one["kept"] + one["silent"]) / max(one["seconds"], 1))
    for recording in worst[:_RECORDINGS_SHOWN]:
        say(f"Recording   {shorten(recording['audio'].rpartition('/')[2], 40)}: {times([recording])}")
    if rest := worst[_RECORDINGS_SHOWN:]:
        say(f"            and {len(rest):,} more: {times(rest)}; see `show --json`")
