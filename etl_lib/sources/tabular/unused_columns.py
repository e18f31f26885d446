"""Columns that were not read as times, a channel, a split or a speaker, though their names or values look like it."""

import re
from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np

from etl_lib.arrow import texts
from etl_lib.errors import DataError
from etl_lib.sources.cells import seconds
from etl_lib.sources.splits.split_names import usual_subset
from etl_lib.sources.tabular.headers import Head, own_columns
from etl_lib.sources.tree import Tree

# Each is sought among a name's words, in lower case and with spaces between them.
_START = re.compile(r"\b(start\w*|begin\w*|beg|onset|offset|from|von|d[eé]but|inicio|[xt]min|t[01s]|st)\b|^in$")
_END = re.compile(r"\b(end|endtime|ends|ending|stop\w*|finish|to|until|bis|ende|fin|[xt]max|t[12e]|et)\b|^out$")
_CHANNEL = re.compile(
    r"((audio|call|speaker) ?)?(channel|chan|ch|side|track|leg|kanal|canal)( ?(id|no|number|index|idx))?"
)
_SPLIT = re.compile(r"(\w+ )?(split|fold)( \w+)?|(is|in|for) (train|dev|val|valid|test|eval)\w*|held ?out|holdout")
_SPEAKER = re.compile(
    r"(\w+ )?(speaker|spkr?|talker|reader|narrator|participant|informant|actor|user|sprecher|locuteur)"
    r"( ?(id|name|code|no|number|label))?"
)
_NESTED_TIMES = re.compile(r"""["'](start|begin)\w*["']\s*:.*["'](end|stop)\w*["']\s*:""")
_REGIONS = re.compile(r"""["']labels["']\s*:""")  # as Label Studio writes them
_FEWEST_ROWS = 2  # from which values alone make two columns look like times


def account_for_columns(tree: Tree, path: str, head: Head, used: Mapping[str, int]) -> None:
    settings, own = tree.settings, own_columns(head.names)
    columns = {
        name: [cell for cell in cells if cell]
        for place, (name, *cells) in enumerate(zip(head.names[:200], *head.rows, strict=False))
        if place not in used.values() and name not in own and any(cells)
    }
    lacking = {
        cell
        for cell in ("start", "channel", "split", "speaker")
        if cell not in used and not getattr(settings, f"{cell}_column")
    }
    lacking -= {"split"} if settings.splits == "ignore" else set()
    lacking -= {"speaker"} if settings.speaker_pattern else set()
    if "start" in lacking:
        _times(tree, path, columns, [row[used["text"]] for row in head.rows] if "text" in used else [])
    for name, cells in columns.items():
        words = _words(name)
        likeness = {
            "channel": _CHANNEL.fullmatch(words) and all(re.fullmatch(r"(?i)\d|[ablr]|left|right", c) for c in cells),
            "split": _SPLIT.fullmatch(words) or all(len(cell) < 20 and usual_subset(cell) for cell in cells),
            "speaker": _SPEAKER.fullmatch(words) and not re.match(r"(num|n|is) ", words),
        }
        for cell in lacking.intersection(cell for cell, is_like in likeness.items() if is_like):
            tree.account.pass_over(
                f"column {cell} {name:.40}",
                f"The column {name:.40} looks like a {cell}, and was not used as one. "
                f"Set source.{cell}_column={name:.40}, or to none if it is something else.",
            )


def _times(tree: Tree, path: str, columns: Mapping[str, Sequence[str]], said: Sequence[str]) -> None:
    remedy = "or set source.start_column=none if the files are meant whole"
    times = {name: seconds(texts(cells), np.nan) for name, cells in columns.items()}
    times = {name: values for name, values in times.items() if (values >= -1).all()}
    rising = [(a, b) for a, b in pairwise(times) if len(times[a]) == len(times[b]) and (times[a] < times[b]).all()]
    starts, ends = ([name for name in times if pattern.search(_words(name))] for pattern in (_START, _END))
    ends += [name for name in times if re.search(r"\b(dur\w*|len\w*)\b", _words(name))]
    named = [(start, end) for start in starts for end in ends if start != end]
    named += [(start, end) for start, end in rising if _would_hold(times[end] - times[start], said)]
    spans = [name for name, cells in columns.items() if all(map(_is_a_span, cells))]
    nested = [name for name, cells in columns.items() if any(_NESTED_TIMES.search(cell[:500]) for cell in cells)]
    tree.account.time_columns.update(f"{start:.40}, {end:.40}" for start, end in (named or rising)[:1])
    tree.account.time_columns.update(name[:40] for name in spans)
    if named:
        start, end = (f"{name:.40}" for name in named[0])
        tree.account.pass_over(
            f"column times {start}",
            f"The columns {start} and {end} look like times, but each file was taken whole. Name them in "
            f"source.start_column and source.end_column (or source.duration_column), {remedy}.",
        )
    for name in (*spans, *nested):
        advice = f"Write a row for each segment, with the columns start and end, {remedy}."
        if any(map(_REGIONS.search, columns[name])):
            raise DataError(f"{tree.store.uri(path)}: the column {name:.40} holds the times of segments. {advice}")
        tree.account.pass_over(
            f"column times {name:.40}", f"The column {name:.40} holds times, but each file was taken whole. {advice}"
        )


def _would_hold(lengths: np.ndarray, said: Sequence[str]) -> bool:
    """Tell whether the transcripts would be spoken at a human rate, if these were their seconds or milliseconds."""
    if not _FEWEST_ROWS <= len(said) == len(lengths):
        return False
    rates = np.array(list(map(len, said))) / lengths
    return any(
        np.mean((rates * unit > 3) & (rates * unit < 30)) > 0.8
        for unit in (1, 1000)
        if (lengths % 1).any() == (unit == 1)
    )


def _is_a_span(cell: str) -> bool:
    """Tell whether the cell is a span such as 0.5-1.9, or [0, 2] in JSON."""
    bare, listed = r"[\d:]+\.\d+", r"'?\d[\d:.]*'?"
    return bool(re.fullmatch(rf"[\[(]?{bare} *(-+>?|–|,) *{bare}[\])]?|[\[(]{listed}, *{listed}[\])]", cell))


def _words(name: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name[:80]).lower()))
