"""What has become of each second of the recordings that were cut, and of their texts."""

from collections.abc import Collection, Iterator
from typing import Any, Literal

import pyarrow as pa
from pydantic import BaseModel

from etl_lib.arrow import equals, grouped, with_columns
from etl_lib.catalog.version import Snapshot
from etl_lib.checks.review import Review
from etl_lib.columns.index import scan_index
from etl_lib.report.evidence import CLIP_COLUMNS, clips_of
from etl_lib.schema.rejects import Reason
from etl_lib.schema.rows import NEAR_SECONDS
from etl_lib.storage import Store
from etl_lib.wording import shorten

LISTED, DRAWN = 40, 4  # recordings, on a page
_PLAYED, _QUOTED, _MOST_BARS = 3, 5, 500  # for each that is drawn

_COLUMNS = ["partition", "id", "audio", "channel", "start", "end", "raw_text", "seconds", "reason"]
_COLUMNS += ["cut_inputs", "cut_seconds", "cut_silent"]
_WORST = f"""select partition, cut_inputs, count(*) over () from listed where cut_inputs <> 0 group by 1, 2
    having bool_or(reason not in ('forgotten', 'excluded')) order by
    (max(cut_silent) + coalesce(sum(seconds) filter (reason = ''), 0)) / greatest(max(cut_seconds), 1), 1, 2
    limit {LISTED}"""

Row = dict[str, Any]


class Account(BaseModel, frozen=True):
    """A recording's `seconds` are the sum of those that are `kept`, `silent` and `left_out`."""

    partition: str
    audio: str
    channel: int
    pieces: int  # that are accepted
    seconds: float  # 0 if it was not decoded
    kept: float
    silent: float
    left_out: float
    text_not_found: list[str]


class Played(BaseModel, frozen=True):
    start: float
    end: float
    reason: str
    text: str
    clip: str | None  # a `data:` URI


class Timeline(BaseModel, frozen=True):
    bars: list[tuple[float, float, Literal["kept", "lost", "unspoken"]]]  # each from its start to its end
    played: list[Played]


class Recordings(BaseModel, frozen=True):
    count: int = 0
    worst: list[Account] = []  # those with the largest share left out come first
    timelines: list[Timeline] = []  # of the first of those


def accounts(store: Store, version: Snapshot, partitions: Collection[str] | None = None) -> Iterator[Account]:
    """Yield the account of each recording in these partitions, or in all."""
    for name, partition in version.partitions.items():
        if partition.settings.cuts and (partitions is None or name in partitions):
            parts = scan_index(store, version, _COLUMNS, partitions=[name])
            rows = pa.concat_tables(part.filter(~equals(part["cut_inputs"], "")) for part in parts)
            found = (_named(own) for _, own in grouped(rows, rows["cut_inputs"]))
            yield from (_account(own.to_pylist()) for own in found if len(own))


def _named(rows: pa.Table) -> pa.Table:
    return rows.filter(~equals(rows["reason"], Reason.FORGOTTEN)).sort_by("start")


def _account(rows: list[Row]) -> Account:
    accepted, kept, reached = [row for row in rows if not row["reason"]], 0.0, 0.0
    for row in accepted:  # segments may overlap
        end = max(row["start"] + row["seconds"], reached)
        kept, reached = kept + end - max(row["start"], reached), end
    seconds, silent = (max(row[name] for row in rows) for name in ("cut_seconds", "cut_silent"))
    unfound = (row["raw_text"] for row in rows if row["reason"] in (Reason.LEFT_OUT, Reason.UNALIGNED))
    times = {"seconds": seconds, "kept": kept, "silent": silent, "left_out": max(seconds - kept - silent, 0)}
    return Account(
        **{name: rows[0][name] for name in ("partition", "audio", "channel")},
        **{name: round(time, 3) for name, time in times.items()},
        pieces=len(accepted),
        text_not_found=list(filter(None, unfound)),
    )


def gather_recordings(review: Review) -> Recordings:
    if not any(partition.settings.cuts for partition in review.draft.partitions.values()):
        return Recordings()
    worst, timelines, found = [], list[Timeline](), review.sql(_WORST)
    for partition, inputs, _ in found:
        places = review.table("select part, row from listed where partition = ? and cut_inputs = ?", partition, inputs)
        rows = _named(review.fetch(places, list(dict.fromkeys([*_COLUMNS, *CLIP_COLUMNS]))))
        account = _account(rows.to_pylist())
        quoted = [shorten(text, 300) for text in sorted(account.text_not_found, key=len, reverse=True)[:_QUOTED]]
        worst.append(account.model_copy(update={"text_not_found": quoted}))
        timelines += [_timeline(review, rows, account)] if len(timelines) < DRAWN else []
    return Recordings(count=found[0][2] if found else 0, worst=worst, timelines=timelines)


def _timeline(review: Review, table: pa.Table, account: Account) -> Timeline:
    """Join neighbours of one kind that are too small to tell apart. Play what is lost, and the pieces after it."""
    rows, bars, least = table.to_pylist(), list[Any](), account.seconds / _MOST_BARS
    for row in rows:
        row["end"] = row["end"] if row["end"] >= 0 else account.seconds
        kind = "kept" if not row["reason"] else "lost" if row["end"] - row["start"] > 0.1 else "unspoken"
        if bars and bars[-1][2] == kind and row["end"] - bars[-1][0] < 4 * least:
            bars[-1] = bars[-1][0], row["end"], kind
        else:
            bars.append((row["start"], row["end"], kind))
    # The sound of a forgotten utterance must not be stored, and it may lie in what is left out.
    may_play = {""} if review.draft.forgotten else {"", Reason.LEFT_OUT, Reason.UNALIGNED}
    lost = sorted(
        (at for at, row in enumerate(rows) if row["reason"]), key=lambda at: rows[at]["start"] - rows[at]["end"]
    )
    near = dict.fromkeys([*(at + step for at in lost for step in (0, 1)), *range(len(rows))])
    audible = [at for at in near if at < len(rows) and rows[at]["end"] - rows[at]["start"] > 0.1]
    can_jump = account.audio.lower().endswith((".wav", ".flac"))
    reached = [at for at in audible if can_jump or rows[at]["flac_file"] or rows[at]["start"] < NEAR_SECONDS]
    chosen = sorted([at for at in reached if rows[at]["reason"] in may_play][:_PLAYED])
    lengths = pa.array([rows[at]["end"] - rows[at]["start"] for at in chosen], pa.float64())
    clips = clips_of(review, with_columns(table.take(pa.array(chosen, pa.int64())), seconds=lengths))
    played = [
        Played(
            **{name: rows[at][name] for name in ("start", "end", "reason")},
            text=shorten(rows[at]["raw_text"], 400),
            clip=clip,
        )
        for at, clip in zip(chosen, clips, strict=True)
    ]
    return Timeline(bars=bars[: 4 * _MOST_BARS], played=played)
