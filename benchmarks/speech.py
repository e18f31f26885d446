"""The real speech that the benchmarks use. Corpora are made once, in a scratch folder."""

import csv
import os
import random
import shutil
import subprocess
import sys
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import soundfile

FIRST_DAY = "2025-01-01"


def data_folder() -> Path:
    if not (folder := os.environ.get("SPEECH_ETL_TEST_DATA")):
        sys.exit("Set SPEECH_ETL_TEST_DATA to the folder of real speech; docs/development.md says what it holds.")
    return Path(folder).resolve()


def grow(folder: Path, hours: float) -> Path:
    """A LibriSpeech-layout corpus of that size, in which no two files hold the same audio."""
    tool = data_folder().parent / "tools" / "grow_corpus.py"
    subprocess.run([sys.executable, tool, folder, "--hours", str(hours)], check=True)
    return folder


def grown(scratch: Path, hours: float) -> Path:
    return grow(scratch / f"flac-{hours:g}", hours)


def repeated(folder: Path, clips: dict[Path, str], copies: int) -> Path:
    """A table corpus that holds each clip `copies` times, all in `train`."""
    if not (folder / "metadata.csv").exists():
        rows = [("audio", "text", "split")]
        for copy in range(copies):
            (folder / str(copy)).mkdir(parents=True, exist_ok=True)
            for path, text in clips.items():
                shutil.copyfile(path, folder / str(copy) / path.name)
                rows.append((f"{copy}/{path.name}", text, "train"))
        with (folder / "metadata.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows(rows)
    return folder


def digits(scratch: Path, copies: int = 5) -> Path:
    source = data_folder() / "digits"
    rows = csv.DictReader((source / "metadata.csv").read_text().splitlines())
    return repeated(
        scratch / f"digits-{copies}", {source / row["file_name"]: row["transcription"] for row in rows}, copies
    )


def common_voice(scratch: Path) -> Path:
    clips = {}
    for source in (data_folder() / "commonvoice" / language for language in ("en", "ru")):
        lines = (source / "validated.tsv").read_text("utf-8").splitlines()
        rows = csv.DictReader(lines, delimiter="\t", quoting=csv.QUOTE_NONE)
        clips |= {source / "clips" / row["path"]: row["sentence"] for row in rows}
    return repeated(scratch / "common-voice", clips, 20)


def sentences() -> list[str]:
    listings = sorted((data_folder() / "LibriSpeech").rglob("*.trans.txt"))
    return [line.partition(" ")[2] for path in listings for line in path.read_text().splitlines()]


def drops(folder: Path, days: int, clips: int) -> str:
    """A dated source of spoken digits, from FIRST_DAY on, with ten new speakers a day. No two clips are alike."""
    source, pattern = data_folder() / "digits", f"{folder}/{{date}}"
    digits = list(csv.DictReader((source / "metadata.csv").read_text().splitlines()))
    random.Random(0).shuffle(digits)
    for day in range(days):
        drop, lines = folder / str(date.fromisoformat(FIRST_DAY) + timedelta(day)), ["audio,text,speaker\n"]
        if (drop / "metadata.csv").exists():
            continue
        drop.mkdir(parents=True, exist_ok=True)
        for number in range(day * clips, (day + 1) * clips):
            turn, row = number // len(digits), digits[number % len(digits)]
            samples, rate = soundfile.read(source / row["file_name"], dtype="int16")
            soundfile.write(drop / f"{number}.wav", np.roll(samples, turn), rate)
            lines.append(f"{number}.wav,{row['transcription']},s{day}-{number % 10}\n")
        (drop / "metadata.csv").write_text("".join(lines))
    return pattern
