"""The tutorial, followed as it is printed, on the part of AN4 that its output comes from."""

import csv
import re
import shlex
import shutil
from pathlib import Path

import etl_lib
from tests.histories.commands import run

PAGE = (Path(__file__).parents[2] / "docs/tutorial.md").read_text("utf-8")
# These lines of the page's output are the same on every machine, but for their numbers.
STEADY = ("Layout", "Read", "Splits", "To decode", "Records", "Published", "From", "Error", "Nothing", "Model")


def lay_out(an4):
    rows = list(csv.DictReader((an4 / "metadata.csv").read_text().splitlines()))
    everyone = sorted({row["speaker"] for row in rows})
    for folder, speakers in (("corpus", everyone[::2]), ("new", everyone[1::14])):
        for speaker in speakers:
            shutil.copytree(an4 / speaker, Path(folder, speaker))
        lines = ("{file_name},{speaker},{transcription}\n".format(**row) for row in rows if row["speaker"] in speakers)
        Path(folder, "metadata.csv").write_text("file_name,speaker,text\n" + "".join(lines))


def type_in(line):
    program, *arguments = shlex.split(re.sub(r"epochs=\d+", "epochs=1", line), comments=True)
    if program == "cp":
        shutil.copyfile(*arguments)
        return ""
    assert program == "speech-etl"
    result = run(*arguments)
    assert result.status == (1 if line.endswith("# this build stops") else 0), result.said
    return result.said


def edit(diff):
    name, old, new = (line.lstrip("-+ ") for line in diff.splitlines())
    text = Path(name).read_text()
    assert old in text
    Path(name).write_text(text.replace(old, new))


def without_numbers(text):
    return re.sub(r"\d[\d.,]*", "N", text)


def test_the_tutorial_does_what_it_says(data, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    lay_out(data / "an4")
    printed = ""
    for language, block in re.findall(r"(?s)```(\w+)\n(.*?)```", PAGE):
        if language == "sh":
            printed = "".join(map(type_in, block.splitlines()))
        elif language == "python":
            exec(block, {})
        elif language == "diff":
            edit(block)
        elif language == "csv" and block.startswith("id,"):
            Path("reviewed.csv").write_text(block)
        elif language == "csv":
            assert Path("corpus/metadata.csv").read_text().startswith(block)
        else:
            for line in block.splitlines():
                if line.startswith(STEADY):
                    assert without_numbers(line.removeprefix("Error: ").partition("…")[0]) in without_numbers(printed)

    def training_texts(version):
        return {row["id"]: row["text"] for row in etl_lib.open_dataset("dataset", version).table("train").to_pylist()}

    assert "fbbh/an87-fbbh-b" not in training_texts(3)
    assert training_texts(4)["fbbh/an87-fbbh-b"] == "enter six two four"
    assert ", 13, 3) " in capsys.readouterr().out
