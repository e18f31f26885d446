"""Real speech with faults planted in it, for the listener's benchmark and its tests."""

import csv
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import soundfile

from etl_lib.settings import SourceSettings
from etl_lib.sources.read import read_tree
from etl_lib.sources.tree import list_source

GROSS = ("swapped", "shifted", "cut", "noise")
FINE = ("wrong word", "no last third")


@dataclass(frozen=True)
class Clip:
    id: str
    audio: str
    text: str
    speaker: str
    locale: str
    fault: str = ""


def read_clips(corpus: Path) -> list[Clip]:
    found = read_tree(list_source(str(corpus), SourceSettings(), None))
    assert found, f"{corpus} is missing"
    rows = (row for piece in found.rows for row in piece.to_pylist())
    return [Clip(row["id"], row["audio"], row["raw_text"], row["speaker"], row["language"]) for row in rows]


def hold_out(clips: Sequence[Clip], speakers: int, draw: random.Random) -> tuple[list[Clip], list[Clip]]:
    """The clips of most speakers, and those of the others."""
    held = draw.sample(sorted({clip.speaker for clip in clips}), speakers)
    return [clip for clip in clips if clip.speaker not in held], [clip for clip in clips if clip.speaker in held]


def shifted(clips: Sequence[Clip]) -> list[Clip]:
    """Each with the transcript of the next row."""
    return [_saying(clip, after.text, "shifted") for clip, after in zip(clips, [*clips[1:], clips[0]], strict=True)]


def plant(clips: Sequence[Clip], counts: Mapping[str, int], draw: random.Random, folder: Path) -> list[Clip]:
    """So many of each fault. A change that leaves the text as it was is no fault. New audio goes to `folder`."""
    planted, words = list(clips), " ".join(clip.text for clip in clips).split()
    start = draw.randrange(len(clips) - counts.get("shifted", 0))
    stretch = range(start, start + counts.get("shifted", 0))
    planted[start : stretch.stop] = shifted(clips)[start : stretch.stop]
    free = draw.sample([at for at in range(len(clips)) if at not in stretch], len(clips) - len(stretch))
    for _ in range(counts.get("swapped", 0) // 2):
        one, other = free.pop(), free.pop()
        planted[one] = _saying(clips[one], clips[other].text, "swapped")
        planted[other] = _saying(clips[other], clips[one].text, "swapped")
    for fault in ("cut", "noise", *FINE):
        for at in (free.pop() for _ in range(counts.get(fault, 0))):
            clip, said = clips[at], clips[at].text.split()
            if fault == "wrong word":
                said[draw.randrange(len(said))] = draw.choice(words)
                planted[at] = _saying(clip, " ".join(said), fault)
            elif fault == "no last third":
                planted[at] = _saying(clip, " ".join(said[: round(len(said) * 2 / 3)]), fault)
            else:
                planted[at] = replace(clip, audio=_damaged(clip.audio, fault, draw, folder / f"{at}.wav"), fault=fault)
    return planted


def _saying(clip: Clip, text: str, fault: str) -> Clip:
    return clip if text == clip.text else replace(clip, text=text, fault=fault)


def _damaged(audio: str, fault: str, draw: random.Random, path: Path) -> str:
    samples, rate = soundfile.read(audio)
    noise = np.random.default_rng(draw.getrandbits(32)).normal(0, samples.std(), len(samples))
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples[: int(0.6 * len(samples))] if fault == "cut" else noise, rate)
    return str(path)


def write_source(clips: Sequence[Clip], folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "metadata.csv").open("w", newline="", encoding="utf-8") as file:
        rows = ((clip.id, clip.audio, clip.text, clip.speaker, clip.locale, "train") for clip in clips)
        csv.writer(file).writerows([("id", "audio", "text", "speaker", "locale", "split"), *rows])
    return folder
