"""Chapters joined from clips, with the faults that real texts have, and how right the pieces cut from them are."""

import random
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import soundfile

from benchmarks.planting import Clip

_PREAMBLE_CLIPS = 3


@dataclass(frozen=True)
class Chapter:
    name: str
    spoken: Sequence[Clip]  # the first is the introduction, and one more is unwritten
    written: Sequence[Clip]  # the first few are the preamble, and one more is unspoken

    @property
    def text(self) -> str:
        return " ".join(clip.text for clip in self.written)

    @cached_property
    def edges(self) -> np.ndarray:
        """Return the time at which each spoken clip starts, and that at which the last ends."""
        return np.cumsum([0, *map(seconds_of, self.spoken)])

    def write_audio(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        with soundfile.SoundFile(path, "w", 16000, 1) as file:
            for clip in self.spoken:
                file.write(soundfile.read(clip.audio, dtype="int16")[0])


def seconds_of(clip: Clip) -> float:
    return soundfile.info(clip.audio).duration


def chapters(clips: Sequence[Clip], minutes: float, others: Sequence[Clip], draw: random.Random) -> list[Chapter]:
    """Join the clips, in their order, into chapters of about that length. What is only written comes from `others`."""
    number = np.cumsum([seconds_of(clip) for clip in clips]) // (60 * minutes)
    made = []
    for at in range(int(number[-1])):
        spoken = [clip for clip, own in zip(clips, number, strict=True) if own == at]
        written, (unspoken, *preamble) = spoken[1:], draw.sample(others, 1 + _PREAMBLE_CLIPS)
        del written[draw.randrange(1, len(written) - 1)]
        written.insert(draw.randrange(1, len(written)), unspoken)
        made.append(Chapter(f"chapter-{at:02}", spoken, [*preamble, *written]))
    return made


def write_chapters(made: Iterable[Chapter], folder: Path, extension: str = "flac") -> Path:
    for chapter in made:
        chapter.write_audio(folder / f"{chapter.name}.{extension}")
        (folder / f"{chapter.name}.txt").write_text(chapter.text)
    return folder


def write_cues(chapter: Chapter, path: Path, shown: Callable[[float], float]) -> None:
    """Write a cue for each spoken clip, as SubRip. `shown` gives the time that the file states for a true one."""

    def clock(seconds: float) -> str:
        milliseconds = round(1000 * max(seconds, 0))
        return "{:02}:{:02}:{:02},{:03}".format(*np.unravel_index(milliseconds, (100, 60, 60, 1000)))

    edges = chapter.edges
    cues = zip(chapter.spoken, edges, edges[1:], strict=False)
    path.write_text(
        "".join(
            f"{number}\n{clock(shown(start))} --> {clock(shown(end - 0.001))}\n{clip.text}\n\n"
            for number, (clip, start, end) in enumerate(cues, 1)
        )
    )


@dataclass
class Tally:
    spoken: int = 0  # words that are both spoken and written
    right: int = 0  # those of them that are in a piece with no fault
    pieces: int = 0
    faulty: int = 0

    def add(self, chapter: Chapter, pieces: Iterable[tuple[float, float, str]], times: dict[str, np.ndarray]) -> None:
        """Judge a chapter's pieces. `times` has, for each clip, when the middle of each of its words is spoken.

        A piece is right if its text is exactly the words whose middles lie in it.
        """
        middles = np.concat(
            [times[clip.id] + start for clip, start in zip(chapter.spoken, chapter.edges, strict=False)]
        )
        words = np.array([word for clip in chapter.spoken for word in clip.text.split()])
        self.spoken += sum(len(clip.text.split()) for clip in chapter.spoken if clip in chapter.written)
        for start, end, text in pieces:
            is_right = words[(start <= middles) & (middles < end)].tolist() == text.split()
            self.pieces, self.faulty = self.pieces + 1, self.faulty + (not is_right)
            self.right += len(text.split()) * is_right
