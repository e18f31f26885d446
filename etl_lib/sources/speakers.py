"""Speakers that only a path or an id shows."""

import time
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc
import regex

from etl_lib.arrow import either, texts, with_columns
from etl_lib.errors import UsageError
from etl_lib.sources.splits.split_names import subset_in_folders
from etl_lib.sources.tabular.headers import NO_COLUMN
from etl_lib.sources.tree import Tree
from etl_lib.wording import plural, some

_SAMPLE = 1000  # paths that show the folders
_MANY_FOLDERS = 3
_SECONDS, _SECONDS_A_ROW = 2, 1e-4  # the pattern's time limit; a plain one takes a hundredth of it


class Speakers:
    """This applies `source.speaker_pattern` to all rows in turn, or sees whether one would help."""

    def __init__(self, tree: Tree, count: int) -> None:
        self._tree, self._step, self._seen = tree, count // _SAMPLE + 1, 0
        chosen = tree.settings.speaker_pattern
        self._pattern = regex.compile(chosen) if chosen and chosen != NO_COLUMN else None
        self._is_settled = bool(chosen or tree.settings.speaker_column)
        self._paths: list[str] = []  # a sample; with a pattern, the first that it does not fit
        self._misses = 0
        self._seconds_left: float = _SECONDS  # for the pattern, over all pieces

    def of(self, piece: pa.Table) -> pa.Table:
        if self._pattern:
            piece = with_columns(piece, speaker=either(texts(self._matches(self._pattern, piece)), piece["speaker"]))
        elif not self._is_settled:
            self._is_settled = bool(pc.any(pc.not_equal(piece["speaker"], "")).as_py())
            places = range(-self._seen % self._step, len(piece), self._step)
            self._paths += self._within(piece.select(["audio"]).take(pa.array(places, pa.int64())))
        self._seen += len(piece)
        return piece

    def account(self) -> None:
        tree, chosen = self._tree, self._tree.settings.speaker_pattern
        if self._misses:
            problem = f"source.speaker_pattern={chosen} finds no speaker in"
            remedy = "Put the speaker in parentheses: the regular expression ^([^/]+)/ is the first folder."
            if self._misses == self._seen:
                raise UsageError(f"{problem} any audio's path or id, such as {self._paths[0]}. {remedy}")
            tree.account.pass_over(
                "speaker pattern", f"{problem} {plural(self._misses, 'row')}, such as {self._paths[0]}. {remedy}"
            )
        elif not self._is_settled and (found := _speaker_folders(self._paths)):
            depth, names = found
            tree.account.pass_over(
                "speaker folders",
                f"No speakers are named, but the audio lies in folders such as {some(names, 3)}. If those are "
                f"speakers, set source.speaker_pattern='^{'[^/]+/' * depth}([^/]+)/' before the first build, so that "
                "no voice is in two splits. If not, set it to none.",
            )

    def _within(self, piece: pa.Table) -> list[str]:
        return [path.removeprefix(self._tree.prefix) for path in piece["audio"].to_pylist()]

    def _matches(self, pattern: regex.Pattern, piece: pa.Table) -> list[str]:
        group = "speaker" if "speaker" in pattern.groupindex else min(pattern.groups, 1)
        deadline, speakers = time.process_time() + self._seconds_left + _SECONDS_A_ROW * len(piece), []

        def find(text: str) -> str:
            match = pattern.search(text, timeout=max(deadline - time.process_time(), 1e-6))
            return (match and match[group]) or ""

        try:
            for path, name in zip(self._within(piece), piece["id"].to_pylist(), strict=True):
                speaker = find(path)
                if not speaker or "/" in speaker:  # ^([^-]+)- is meant for the id, though it fits wavs/19-198.wav too
                    speaker = find(name) or speaker
                speakers.append(speaker)
                if not speaker:
                    self._misses, self._paths = self._misses + 1, self._paths or [path]
        except (TimeoutError, MemoryError):
            raise UsageError(
                "source.speaker_pattern takes too long. Write it without a repeat inside a repeat."
            ) from None
        self._seconds_left = min(max(deadline - time.process_time(), 0), _SECONDS)
        return speakers


def _speaker_folders(paths: Sequence[str]) -> tuple[int, list[str]] | None:
    """Return the level of many sibling folders, and their names: the first that the files are named for, else the
    deepest.
    """
    found, split = None, [path.split("/") for path in paths]
    for depth in range(min(max(map(len, split), default=0) - 1, 30)):
        deep = [levels for levels in split if len(levels) > depth + 1]
        names = sorted(name for name in {levels[depth] for levels in deep} if not subset_in_folders(f"{name}/"))
        names = [name for name in names if not name.lower().endswith(".parquet")]  # shards with the audio inside
        # Folders that hold one file each are not speakers. But in a large corpus, the sample may well have only one
        # file of each speaker, so the rule is waived there.
        if (
            len(names) >= _MANY_FOLDERS
            and 2 * len(deep) > len(split)
            and (len(names) < len(deep) or len(deep) > _SAMPLE / 2)
        ):
            found = depth, names
            if 2 * sum(levels[depth] in levels[-1] for levels in deep) > len(deep):
                break
    return found
