"""Make the demo's sample corpus: short commands, spoken by espeak-ng. All of it is synthetic speech.

Run `python scripts/make_sample.py` with espeak-ng on the PATH. It rewrites the audio and the tables in etl_lib/sample.
"""

import csv
import io
import random
import subprocess
from pathlib import Path

import numpy as np
import soundfile
import soxr

SAMPLE = Path(__file__).resolve().parent.parent / "etl_lib" / "sample"
RATE = 16000
PHRASES_PER_VOICE = 40
PAUSE = np.zeros(RATE // 10, np.float32)

# The held-out voices pair an accent and a variant that training has heard only apart.
VOICES = {
    "train": [f"{accent}+{variant}" for accent in ("en-us", "en-gb") for variant in ("m1", "m2", "m3", "f1", "f2")]
    + ["en-us+m4", "en-us+f3", "en-gb+m7", "en-gb+f4", "en-gb-x-rp+m1", "en-gb-x-rp+f2"],
    "dev": ["en-gb+m4", "en-us+f4"],
    "test": ["en-us+m7", "en-gb+f3"],
}
LATER_VOICES = {"train": ["en-gb-x-rp+m3", "en-gb-x-rp+f1"]}
WRONG_ROWS = (7, 29, 52)
ROOMS = ["kitchen", "garden", "office", "hall"]
NUMBERS = ["one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
PATTERNS = [
    [["turn"], ["on", "off"], ["the"], ROOMS, ["light", "fan", "radio"]],
    [["open", "close", "lock"], ["the"], ROOMS, ["door", "window"]],
    [["move", "go"], ["left", "right", "back"], NUMBERS[1:], ["steps"]],
    [["call", "dial"], NUMBERS, NUMBERS, NUMBERS],
    [["play", "skip"], ["track", "song"], NUMBERS],
]


def phrase(pattern: list[list[str]], dice: random.Random) -> str:
    return " ".join(dice.choice(words) for words in pattern)


def speak(voice: str, dice: random.Random) -> tuple[str, np.ndarray]:
    text = phrase(dice.choice(PATTERNS), dice)
    manner = ["-s", str(dice.randint(155, 195)), "-p", str(dice.randint(35, 65))]
    wav = subprocess.run(["espeak-ng", "-z", "--stdout", "-v", voice, *manner, text], capture_output=True, check=True)
    samples, rate = soundfile.read(io.BytesIO(wav.stdout), dtype="float32")
    return text, np.concatenate([PAUSE, 0.6 * soxr.resample(samples, rate, RATE), PAUSE])


def save(name: str, samples: np.ndarray) -> None:
    (SAMPLE / name).parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(SAMPLE / name, samples, RATE, format="OGG", subtype="OPUS", compression_level=0.965)


def record(folder: str, voices: dict[str, list[str]], dice: random.Random, wrong: tuple[int, ...] = ()) -> None:
    """Write a folder's recordings and its table.

    The rows at the positions in `wrong` get the text of another kind of command.
    """
    rows = []
    for split, voice in ((split, voice) for split, some in voices.items() for voice in some):
        speaker = "synthetic-" + voice.replace("+", "-")
        texts, clips = zip(*(speak(voice, dice) for _ in range(PHRASES_PER_VOICE)), strict=True)
        save(f"{folder}/{speaker}.opus", np.concatenate(clips))
        edges = [f"{edge:.3f}" for edge in np.cumsum([0, *map(len, clips)]) / RATE]
        for at, text in enumerate(texts):
            rows.append([f"{speaker}-{at:02d}", f"{speaker}.opus", edges[at], edges[at + 1], speaker, split, text])
    for at in wrong:
        first_word = rows[at][-1].split()[0]
        rows[at][-1] = phrase(dice.choice([pattern for pattern in PATTERNS if first_word not in pattern[0]]), dice)
    with (SAMPLE / folder / "metadata.csv").open("w", newline="") as file:
        header = ["id", "audio", "start", "end", "speaker", "split", "text"]
        csv.writer(file, lineterminator="\n").writerows([header, *rows])


def main() -> None:
    record("corpus", VOICES, dice := random.Random(0))
    for voice in VOICES["test"] * 2:
        text, samples = speak(voice, dice)
        save(f"unheard/{text.replace(' ', '-')}.opus", samples)
    record("second-drop", LATER_VOICES, random.Random(1), WRONG_ROWS)


if __name__ == "__main__":
    main()
