"""The review page in a browser, and the way of its CSV back into the dataset."""

import shlex
import shutil

import pytest

import etl_lib
from etl_lib.report import reviewing
from tests.browser import browser, tab  # noqa: F401
from tests.cli.conftest import cli  # noqa: F401
from tests.corpus import Corpus, reasons, wav
from tests.report.made import utterances_on
from tests.servers import wait_for

pytestmark = pytest.mark.xdist_group("report")

MARKUP = '</script><img src=x onerror="x()"> "שלום", `a`'


@pytest.fixture
def dataset(tmp_path):
    return tmp_path / "my data"


@pytest.fixture
def corpus(tmp_path):
    return Corpus(tmp_path / "raw", 6, split="train", text="go")


@pytest.fixture
def review(cli, dataset, tmp_path):  # noqa: F811
    """Writes the page, and gives its suspects by id."""

    def write(*options):
        result = cli("review", dataset, "--output", tmp_path / "review.html", *options)
        assert result.status == 0, result.err
        return {suspect["id"]: suspect for suspect in utterances_on(tmp_path / "review.html")}

    return write


@pytest.fixture
def page(tab, tmp_path):  # noqa: F811
    """Opens the page. It may ask for nothing else, and raise no error."""
    problems = []
    tab.on("request", lambda request: request.is_navigation_request() or problems.append(request.url))
    tab.on("console", lambda message: problems.append(message.text))
    tab.on("pageerror", problems.append)
    yield lambda: tab.goto((tmp_path / "review.html").as_uri()) and tab
    assert problems == []


@pytest.fixture
def hand_in(cli, tab, tmp_path, monkeypatch):  # noqa: F811
    """Saves the CSV, and runs the command that the page shows."""

    def save_and_run():
        with tab.expect_download() as download:
            tab.keyboard.press("s")
        download.value.save_as(tmp_path / download.value.suggested_filename)
        monkeypatch.chdir(tmp_path)
        result = cli(*shlex.split(tab.inner_text("#command"))[1:])
        assert result.status == 0, result.err
        return result.out

    return save_and_run


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def correct(page, text):
    press(page, "c", "Control+a")
    page.keyboard.insert_text(text)


def narrow_band(corpus, *ids, seconds=0.5, **columns):
    for name in ids:
        audio = wav((corpus.uri, name), seconds, rate=8000)
        corpus.add(f"f{len(corpus.rows)}", id=name, audio=audio, **{"split": "train", "text": "go"} | columns)


def table(dataset, *columns):
    rows = etl_lib.open_dataset(dataset).table().to_pylist()
    return {(row["partition"], row["id"]): tuple(row[name] for name in columns) for row in rows}


def test_a_person_decides_by_keyboard_and_is_not_asked_again(corpus, dataset, review, page, hand_in, tmp_path):
    narrow_band(corpus, "=1+1", "007", "later", text=MARKUP, seconds=2)
    corpus.build(dataset, {"text.redact": [["secret", "beep"]]})
    narrow_band(other := Corpus(tmp_path / "other"), "007")
    other.build(dataset, partition="other")
    review("--check", "upsampled")
    opened, done = page(), {}
    for _ in range(4):
        done[opened.inner_text("#facts").split()[-1], opened.inner_text("#id")] = len(done)
        press(opened, "ArrowDown")
    assert done.keys() == {("main", "=1+1"), ("main", "007"), ("main", "later"), ("other", "007")}

    def visit(*key):
        press(opened, *["ArrowUp"] * 3, *["ArrowDown"] * done[key])

    visit("other", "007")
    press(opened, "k", "u", "x")
    visit("main", "007")
    assert (opened.input_value("#text"), opened.locator("img").count()) == (MARKUP, 0)
    press(opened, "k")
    visit("main", "=1+1")
    correct(opened, '-a "secret", שלום')
    opened.reload()
    assert opened.inner_text("#progress") == "2 of 4 decided: 1 kept, 0 corrected, 1 excluded"
    press(opened, "c", "Enter")
    assert opened.inner_text("#id") == "later"
    opened.set_viewport_size({"width": 320, "height": 600})
    assert opened.evaluate("document.documentElement.scrollWidth") == 320

    assert "3 utterances stored" in hand_in()
    rows = table(dataset, "raw_text", "text_from")
    assert (rows["main", "=1+1"], rows["main", "007"]) == (('-a "beep", שלום', "annotation"), (MARKUP, "source"))
    assert ("other", "007") not in rows
    assert list(review()) == ["later"]


def test_it_plays_the_whole_clip_and_refuses_an_empty_transcript(corpus, dataset, review, page):
    narrow_band(corpus, "long", seconds=14)
    corpus.build(dataset, {"shards.audio": True})
    shutil.rmtree(corpus.uri)
    assert len(review()["long"]["peaks"]) > 100
    press(opened := page(), "Space")
    wait_for(lambda: opened.evaluate("audio.currentTime") > 0.1, "the clip to play", 30)
    assert opened.evaluate("audio.duration") == pytest.approx(14, abs=0.2)
    press(opened, "c", "Control+a", "Delete", "Enter")
    assert ("cannot be empty" in opened.inner_text("#note"), opened.inner_text("#state")) == (True, "undecided")
    press(opened, "Escape")
    opened.dispatch_event("body", "keydown", {"key": "ל", "code": "KeyK"})  # on a Hebrew keyboard
    assert opened.inner_text("#state") == "kept"


def test_keeping_a_machines_transcript_confirms_it(corpus, dataset, review, page, hand_in, tmp_path):
    corpus.build(dataset)
    (code := tmp_path / "mine.py").write_text(
        "def teach(batch):\n    return {'transcript': ['Go.'] * len(batch['id'])}"
    )
    (bare := tmp_path / "bare").mkdir()
    (bare / "b.wav").write_bytes(wav("bare"))
    settings = {"source.layout": "audio", "functions.teacher.call": f"{code}:teach"}
    etl_lib.build(bare, dataset, partition="bare", settings=settings)
    assert review("--where", "text_from = 'teacher'")["b"]["why"] == [["where", "its text_from is &#39;teacher&#39;"]]
    press(page(), "k")
    hand_in()
    assert table(dataset, "raw_text", "text_from")["bare", "b"] == ("Go.", "annotation")


@pytest.mark.parametrize("is_first", [True, False])
def test_a_stopped_run_goes_on_once_it_is_reviewed(corpus, dataset, review, page, hand_in, cli, is_first):  # noqa: F811
    if not is_first:
        corpus.build(dataset)
    corpus.edit("u000", text="?")
    corpus.add("v-gone", "v-junk", audio=b"junk", split="train", mic="b")
    settings = {"text.redact": [["secret", "beep"]]}
    with pytest.raises(etl_lib.DataError):
        corpus.build(dataset, settings)
    assert list(review("--stopped", "--where", "mic = 'b'")) == ["v-gone", "v-junk"]
    assert list(review("--stopped", "--check", "empty_text")) == ["u000"]
    assert [bool(suspect["fault"]) for suspect in review("--stopped").values()] == [False, True, True]
    correct(opened := page(), "a secret")
    press(opened, "Enter", "x", "x")
    assert "Build again" in hand_in()
    assert review("--stopped") == {}
    assert "secret" not in cli("annotate", dataset, "--list").out
    assert cli("forget", dataset, "--id", "v-gone", "--anyway", "--yes").status == 0
    assert "v-gone" not in cli("annotate", dataset, "--list").out
    assert not (dataset / "reports/stopped/suspects.parquet").exists()

    assert corpus.build(dataset, settings)["rejects"] == {"excluded": 1, "forgotten": 1}
    assert table(dataset, "text")["main", "u000"] == ("a beep",)
    assert cli("verify", dataset).status == 0


def test_it_chooses_by_check_rule_and_filter(corpus, dataset, review, cli, monkeypatch):  # noqa: F811
    narrow_band(corpus, "tel-a", "tel-b", "tel-gone", "tel-out")
    corpus.add("longer", text="go " * 15, split="test")
    corpus.add("longest", text="go " * 30, split="test")
    corpus.add("ruled", split="train", seconds=0.3)
    corpus.build(dataset, {"rules.brief.where": "seconds < 0.4", "exclude.ids": "tel-out"})
    cli("forget", dataset, "--id", "tel-gone", "--yes")
    assert list(review()) == ["longest", "longer", "tel-a", "tel-b", "ruled"]
    assert list(review("--limit", 1)) == ["longest"]
    assert not review("--check", "brief")["ruled"]["keepable"]
    assert list(review("--where", "id in ('u001', 'tel-b', 'tel-out')")) == ["tel-b", "u001"]
    assert list(review("--where", "findings like '%long%' and id < 'longes'", "--check", "long_transcripts")) == [
        "longer"
    ]
    assert review("--check", "clipping") == {}
    for options, words in (
        (["--check", "clip"], "clipping"),
        (["--where", "x"], "columns are"),
        (["--stopped"], "No stop"),
    ):
        result = cli("review", dataset, "--output", dataset.parent / "page.html", *options)
        assert (result.status, words in result.err) == (2, True)

    monkeypatch.setattr(reviewing, "_MOST_SECONDS", 1)
    shutil.rmtree(corpus.uri)
    said = cli("review", dataset, "--output", dataset.parent / "page.html").out
    assert ("worst of 5" in said, "The audio of 2 could not be read" in said) == (True, True)


def test_a_decision_that_has_lapsed_is_asked_for_again(corpus, dataset, review, cli, tmp_path):  # noqa: F811
    corpus.build(dataset)
    (sheet := tmp_path / "sheet.csv").write_text("id,text,decision\nu000,stop,keep\n")
    cli("annotate", dataset, sheet)
    assert review("--where", "id = 'u000'") == {}
    corpus.edit("u000", text="wait")
    corpus.build(dataset)
    assert (review()["u000"]["why"][0][0], reasons(dataset)) == ("lapsed_annotations", {})
