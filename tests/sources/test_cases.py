"""The folder `cases` of the real speech: sources that the first release misread or refused, each built to the end."""

import json
from collections import Counter

import pytest

from tests.corpus import index_rows
from tests.histories.commands import run

RULES = {
    r"\[laughter-(\w+)\]": r"\1",
    r"\(\d\)|\{\w+\}|^ignore_time_segment_in_scoring$": "",
    r" (?=')": "",
}
GATE, BUS = "open the gate", "the bus is late"
SEGMENTS = [(0.25, 1.9, GATE), (2, 3.8, BUS)]


class Built:
    """What a build of one case gave."""

    def __init__(self, source, dataset, settings):
        settings = {"checks.require_train": False, "checks.max_rejected": 1} | settings
        sets = [
            f"--set={key}={value if isinstance(value, str) else json.dumps(value)}" for key, value in settings.items()
        ]
        result = run("build", source, dataset, "--json", *sets)
        self.error = result.said if result.status else ""
        findings, rows = ([], []) if self.error else (json.loads(result.out)["findings"], index_rows(dataset))
        self.warnings = {each["check"]: each["message"] for each in findings}
        self.rows = [row for row in rows if not row["reason"]]
        self.rejects = {row["id"]: f"{row['reason']}: {row['detail']}" for row in rows if row["reason"]}
        self.splits = Counter(row["split"] for row in self.rows)

    def cells(self, names):
        assert not self.error
        return [tuple(row[name] for name in names.split()) if " " in names else row[names] for row in self.rows]


CASES = {}


def case(*names):
    def register(check):
        CASES.update(dict.fromkeys(names, check))

    return register


def accepts(name, count, **splits):
    """It builds as it lies, with nothing rejected."""

    @case(name)
    def check(build):
        built = build()
        assert (len(built.cells("id")), built.rejects) == (count, {})
        assert all(len(text.split()) > 1 and not {*text} & {*"0123456789"} for text in built.cells("text"))
        assert not splits or built.splits == splits


accepts("metadata-beside-split-files", 60, train=48, test=12)
accepts("kaldi-chime-names", 60, train=40, **{"dev05-real-noisy": 10, "eval05-real-noisy": 10})
accepts("text-column-is-path", 3)
accepts("mls", 4, train=3, dev=1)
accepts("openslr-line-index", 3)
accepts("filelists", 3, train=2, dev=1)
accepts("fleurs", 4, train=3, dev=1)
accepts("vctk", 8)
accepts("speechbrain-json", 2, train=2)
accepts("hf-parquet", 3, train=3)
accepts("cv-spontaneous", 4, train=2, dev=1, test=1)
accepts("webm-m4a", 2)
accepts("mp3-in-wav", 2)


@case("sidecar-speaker-folders")
def _(build):
    assert "source.speaker_pattern='^([^/]+)/'" in build().warnings["passed_over"]
    built = build({"source.speaker_pattern": "^([^/]+)/"})
    assert Counter(built.cells("speaker")) == {f"speaker{number}": 4 for number in range(6)}
    assert "passed_over" not in built.warnings


@case("elan-times", "clock-times")
def _(build):
    assert build().cells("start end text") == SEGMENTS


@case("whisper-nested-times")
def _(build):
    assert sorted(build().cells("start end text")) == [(0.2, 1.8, GATE), (2, 3.5, BUS)]


@case("label-studio-list-cell")
def _(build):
    assert "the column labels holds the times" in build().error


@case("sidecar-timed-text")
def _(build):
    built = build()
    assert [row[:2] for row in built.cells("start end")] == [(0.1, 1.2), (1.4, 2.8), (0, -1), (0, 1.5), (1.5, 3)]
    assert not any("0" in text for text in built.cells("text"))
    assert built.rejects["htk.lab"].startswith("bad_segment")


@case("kaldi-reco2file-channel")
def _(build):
    assert build().cells("speaker channel") == [("agent", 0), ("caller", 1)]


@case("kaldi-pipes")
def _(build):
    assert build().cells("id channel") == [("u1", 0), ("u2", -1), ("u3", -1)]


@case("stereo-call-mixed")
def _(build):
    assert "source.channel" in build().warnings["mixed_channels"]
    assert "mixed_channels" not in build({"source.channel": 0}).warnings


@case("switchboard-markup")
def _(build):
    assert "[laughter-sold]" in build().warnings["markup"]
    assert build({"text.patterns": RULES}).cells("text")[0] == "we sold the boat"


@case("tedlium-markup")
def _(build):
    assert "the(2)" in build().warnings["markup"]
    built = build({"text.patterns": RULES})
    assert (built.cells("text"), list(built.rejects)) == (["the sea is warm", "it's a boat we don't own"], ["a0"])


@case("placeholder-text")
def _(build):
    built = build()
    assert (built.cells("text"), list(built.rejects)) == ([GATE, "nan"], ["a1", "a3"])


@case("cv-broken-letters")
def _(build):
    warning = build().warnings["markup"]
    assert "las?ja" in warning
    assert "donâ" in warning


@case("catalan-cv")
def _(build):
    assert build().cells("text")[0] == "la col·lecció és nova"


@case("moved-absolute-paths")
def _(build):
    assert "source.audio_root" in (stopped := build()).error + "".join(stopped.rejects.values())
    assert build({"source.audio_root": "."}).cells("id") == ["wavs/a0", "wavs/a1"]


@case("audiofolder-ids-per-split")
def _(build):
    assert "source.id_column=none" in build().error
    assert build({"source.id_column": "none"}).splits == {"train": 3, "test": 2}


@case("call-codecs")
def _(build):
    built = build()
    assert built.cells("id") == ["g722.wav", "g726.wav"]
    assert ["no header" in detail for detail in built.rejects.values()] == [True] * 3


@case("mixed-encodings")
def _(build):
    built = build()
    assert built.cells("id") == ["a", "c"]
    assert ["source.encoding" in detail for detail in built.rejects.values()] == [True] * 2


@pytest.mark.parametrize("name", CASES)
def test_it_gives_the_right_result(data, tmp_path_factory, name):
    CASES[name](lambda settings=None: Built(data / "cases" / name, tmp_path_factory.mktemp("case"), settings or {}))


def test_no_case_is_left_out(data):
    assert set(CASES) == {path.name for path in (data / "cases").iterdir() if path.is_dir()}
