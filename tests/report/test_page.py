import base64
import io
import re
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from etl_lib.catalog import history
from etl_lib.checks.review import open_review
from etl_lib.checks.tally import tally
from etl_lib.columns import keys
from etl_lib.errors import DataError, UsageError
from etl_lib.maintenance.rollback import rollback
from etl_lib.report import evidence
from etl_lib.report.figures import LIMITS, gather
from etl_lib.report.page import find_report, write_report
from etl_lib.report.pictures import feature_picture
from etl_lib.schema.findings import Skipped
from etl_lib.storage import open_store
from tests.browser import browser, tab  # noqa: F401
from tests.cli.conftest import cli  # noqa: F401
from tests.corpus import Corpus, reasons, wav
from tests.report.made import HAN, reviewed, rows
from tests.servers import wait_for

pytestmark = pytest.mark.xdist_group("report")


@pytest.fixture
def corpus(tmp_path):
    splits = ["dev", "test", "train", "train"]
    return Corpus(str(tmp_path / "raw"), clips=20, split=lambda at: splits[at % 4], speaker=lambda at: f"s{at % 4}")


@pytest.fixture
def store(tmp_path):
    return open_store(str(tmp_path / "data"))


@pytest.fixture
def show(tab, store):  # noqa: F811
    """Opens a report, by default the current one. The page may ask for nothing else, and raise no error."""
    problems = []
    tab.on("request", lambda request: request.is_navigation_request() or problems.append(request.url))
    tab.on("console", lambda message: problems.append(message.text))

    def open_report(path=None):
        tab.goto(f"file://{store.uri(path or find_report(store, None, False))}")
        return tab

    yield open_report
    assert problems == []


def page_of(review):
    return review.store.read(write_report(review.store, review.draft, review.base, gather(review))).decode()


def words(page, selector):
    return " ".join(page.inner_text(selector).split())


def test_the_page_shows_a_refresh(corpus, store, show):
    corpus.build(store.root, {"checks.listen": False})
    assert words(show(), "#verdict") == "✓ Published, with no warnings"
    corpus.add("n1", "n2", split="train", speaker="ann", text="rosé")
    corpus.add("bad", audio=b"not audio", split="train")
    corpus.edit("u002", text="left")
    corpus.remove("u003")
    corpus.build(store.root, {"checks.stride": 3})

    page = show()
    assert (
        words(page, "#verdict") == "! Published, with 1 new warning It has 1 more reject than version 1. new characters"
    )
    assert words(page, "#totals") == "Audio 10.5 s +0.5 s Utterances 21 +1 Speakers 5 +1 Rejected 1 4.5% +1"
    assert "train 5.5 s 11 3 dev 2.5 s 5 1 test 2.5 s 5 1" in words(page, "#splits")
    assert "added 1.0 s 2 1 changed 0.5 s 1 1 removed 0.5 s 1 0 checks.stride from 2 to 3" in words(page, "#changes")
    assert "n1 é (U+00E9)" in words(page, "#findings")
    assert "unreadable 1 metadata.csv line 23 (bad)" in words(page, "#rejects")
    assert "é 2" in words(page, "#alphabet")
    for plot in ("#durations", "#rates"):
        assert sum(int(bar.split(": ")[1]) for bar in page.locator(f"{plot} rect title").all_text_contents()) == 21
        assert page.locator(f"{plot} path").count() == 1
    assert page.locator("#samples .text").all_inner_texts()[:2] == ["rosé", "rosé"]
    assert (
        page.evaluate("[...document.images].map(image => [image.naturalWidth, image.naturalHeight])") == [[49, 13]] * 4
    )

    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.emulate_media(color_scheme="dark")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") != light


def test_the_page_gives_the_audio_by_each_column_of_few_values(tmp_path, store, show, monkeypatch):
    monkeypatch.setattr(keys, "FEW_VALUES", 3)
    monkeypatch.setitem(LIMITS, "values", 2)
    Corpus(tmp_path / "a", 6, split="train", mic=lambda at: "xxxy z"[at], room=lambda at: at % 4).build(store.root)
    Corpus(tmp_path / "b", 2, seconds=1, split="train", MIC="<b>", room=0).build(store.root, partition="b")
    page = show()
    assert (
        words(page, "#columns table")
        == "mic Audio Utterances <b> 2.0 s 2 x 1.5 s 3 2 more values 1.0 s 2 no value 0.5 s 1"
    )
    assert (page.locator("#columns table").count(), words(page, "#columns p")[:16]) == (1, "Also kept: room.")


def test_an_old_warning_is_not_news(corpus, store, show):
    corpus.edit("u000", speaker="s2")
    corpus.build(store.root, {"checks.listen": False})
    corpus.edit("u002", text="left")
    corpus.build(store.root)
    assert (
        words(show(), "#verdict")
        == "✓ Published, with no new warnings 1 older finding still stands. shared speakers, as before"
    )
    rollback(store, 1)
    assert "rollback to 1" in words(show(), "header")


def narrow_band(corpus, count, seconds=0.5, prefix="tel"):
    for at in range(count):
        corpus.add(f"{prefix}{at}", audio=wav((prefix, at), seconds, rate=8000), split="train", text="Red, two!")


def clips_of(store, stopped=False):
    page = store.read(find_report(store, None, stopped)).decode()
    return [base64.b64decode(each) for each in re.findall(r'src="data:audio/mpeg;base64,([^"]+)"', page)]


def test_the_worst_utterances_play_in_a_sandbox_with_no_script(corpus, store, tab):  # noqa: F811
    narrow_band(corpus, 2, seconds=1.5)
    corpus.build(store.root)
    page = store.read(find_report(store, None, False))
    headers = {"Content-Type": "text/html", "Content-Security-Policy": "sandbox"}
    tab.route("**/*", lambda route: route.fulfill(body=page, headers=headers))
    tab.goto("http://127.0.0.1/report")
    assert f"speech-etl exclude {store.root} --from findings.csv --check upsampled" in words(tab, "#findings")
    assert words(tab, "#findings .heard").endswith("Transcript Red, two! 1.5 s")
    (player := tab.locator("audio").first).click(position={"x": 20, "y": 18})
    wait_for(lambda: player.evaluate("audio => audio.currentTime") > 0.2, "the clip to play", 30)


def test_clips_are_short_and_few_and_can_be_turned_off(corpus, store, monkeypatch):
    monkeypatch.setattr(evidence, "CLIPS", 3)
    narrow_band(corpus, 6, seconds=14)
    corpus.build(store.root)
    assert [(round(soundfile.info(io.BytesIO(each)).duration), len(each) < 32_000) for each in clips_of(store)] == [
        (10, True)
    ] * 3
    corpus.build(store.root, {"report.clips": False})
    assert clips_of(store) == []


@pytest.mark.parametrize("held", [False, True])
def test_a_clip_needs_the_source_unless_the_dataset_holds_the_samples(corpus, store, held):
    narrow_band(corpus, 1)
    corpus.build(store.root, {"shards.audio": held})
    assert len(clips_of(store)) == 1
    corpus.edit("u002", text="left")
    assert corpus.build(store.root)["extracted"] == 0
    assert len(clips_of(store)) == 1
    shutil.rmtree(corpus.uri)
    rollback(store, 1)
    assert len(clips_of(store)) == held


def test_a_check_that_was_due_and_did_not_run_is_not_green():
    with reviewed(rows(), settings={"features.step_ms": 20}) as review:  # so that no features are read: there are none
        assert 'id="verdict" class="good"' in (page := page_of(review))
        assert "Did not run: drift, wrong rate, since there is no earlier audio" in page
        review.draft = review.draft.but(skipped=(Skipped(check="mismatch", why="it needs more speech."),))
        assert 'id="verdict" class="new"' in (page := page_of(review))
        assert "<b>Mismatch</b> did not run: it needs more speech." in page


def test_users_text_stays_text_and_fits_a_phone(corpus, store, show):
    markup = '"><script>x()</script><img src=x>{{7*7}}'
    for at, name in enumerate(corpus.rows):
        corpus.edit(
            name, id=f"<b>{name}{'w' * 300}", text=f"{markup} שלום \u202e\x07{'w' * 9000 * (at == 0)}", speaker="<i>"
        )
    corpus.edit("u002", audio="<u>.wav")
    corpus.build(store.root, {"text.normalize": "none", "features.step_ms": 2})
    page = show()
    page.set_viewport_size({"width": 320, "height": 700})
    assert page.locator("script, u, img[src=x]").count() == 0
    assert page.inner_text("#samples .text").startswith(f"{markup} שלום \\u202e\\x07")
    assert "<u>.wav" in words(page, "#rejects")
    assert "“<i>”" in words(page, "#findings")
    wide = "[...document.querySelectorAll('html, section, figure')].filter(each => each.scrollWidth > each.clientWidth)"
    assert page.evaluate(f"{wide}.map(each => each.id || each.tagName)") == []


def test_stopped_runs_have_reports(corpus, store, show, caplog):
    with pytest.raises(UsageError, match="no dataset"):
        find_report(store, None, False)
    corpus.add("b1", "b2", "b3", audio=b"not audio", split="train")
    with pytest.raises(DataError) as stop:
        corpus.build(store.root)
    assert find_report(store, None, False) in str(stop.value)
    assert "Stopped: nothing was published" in words(show(), "#verdict")

    corpus.remove("b1", "b2", "b3")
    corpus.build(store.root)
    assert find_report(store, None, False) == find_report(store, 1, False) == history.read_version(store).report
    assert "--stopped" not in caplog.text

    corpus.remove(*list(corpus.rows)[:10])
    corpus.add("unread", split="train")
    with pytest.raises(DataError) as stop:
        corpus.build(store.root)
    assert find_report(store, None, False) == history.read_version(store).report
    assert "--stopped" in caplog.text
    page = show(find_report(store, None, True))
    assert "Readers still get version 1" in words(page, "#verdict")
    assert "u000 no longer listed" in words(page, "#findings")
    assert "1 utterance was not read" in words(page, "#splits")

    corpus.remove(*corpus.rows)
    corpus.store.delete("metadata.csv")
    with pytest.raises(DataError):
        corpus.build(store.root)
    assert "No utterance was accepted" in words(show(find_report(store, None, True)), "#splits")


def commands(page):
    return [command for command in page.locator("pre, code").all_inner_texts() if command.startswith("speech-etl")]


def test_a_stopped_run_is_given_only_its_failures_remedy(corpus, store, show):
    narrow_band(corpus, 1)
    corpus.build(store.root)
    corpus.remove(*list(corpus.rows)[:10])
    with pytest.raises(DataError):
        corpus.build(store.root)
    page = show(find_report(store, None, True))
    assert ("--confirm-removal" in words(page, "#todo"), "exclude" in words(page, "#todo")) == (True, False)
    assert commands(page) == [f"speech-etl show {store.root} --stopped --findings"]


def test_each_command_runs_as_pasted_and_takes_what_it_says(corpus, store, show, cli, tmp_path, monkeypatch):  # noqa: F811
    for name in corpus.rows:
        corpus.edit(name, speaker="ann")
    narrow_band(corpus, 2)
    corpus.add("wordy", "wordier", text="go " * 20, split="dev")
    corpus.add("copy", audio=corpus.store.read("u002.wav"), text=corpus.rows["u002"]["text"], split="train")
    corpus.build(store.root, {"exclude.ids": "nobody"})
    narrow_band(corpus, 1, prefix="later")
    corpus.build(store.root)
    page = show(find_report(store, 1, False))
    assert "takes 2 of the 13 in train" in words(page, "#findings")
    assert "would take 2 of the 7 in dev" in words(page, "#findings")
    assert "`" not in words(page, "body")
    monkeypatch.chdir(tmp_path)
    for line in "&&".join(commands(page)).split("&&"):
        command, _, file = line.partition(" > ")
        result = cli(*shlex.split(command)[1:])
        assert result.status == 0, result.err
        (tmp_path / (file.strip() or "out")).write_text(result.out)
    assert reasons(store.root).keys() in ({"tel0", "tel1", "copy"}, {"tel0", "tel1", "u002"})


def test_a_new_reject_shows_though_others_were_mended(corpus, store, show):
    corpus.add("bad1", "bad2", audio=b"not audio", split="train")
    corpus.build(store.root, {"checks.listen": False, "checks.max_rejected": 0.5})
    corpus.remove("bad1")
    corpus.add("שלום-12", audio=b"not audio", split="train")
    corpus.build(store.root)
    page = show()
    assert "It has 1 new reject, and is rid of 1 that version 1 had." in words(page, "#verdict")
    assert words(page, "#totals").endswith("+1 −1")
    assert words(page, "#rejects li").endswith(" new")
    assert page.inner_text("#rejects li span bdi") == "שלום-12"


def test_no_stopped_run(corpus, place):
    corpus.build(place)
    assert b"data:image/png" in open_store(place).read(find_report(open_store(place), None, False))
    with pytest.raises(UsageError, match="stopped no run"):
        find_report(open_store(place), None, True)


@pytest.mark.parametrize("content", [None, b"short", bytes(10**5)], ids=["missing", "cut", "overwritten"])
def test_a_bad_pack_costs_only_the_picture(corpus, store, content):
    corpus.build(store.root)
    current = history.read_version(store)
    for pack in current.packs:
        store.delete(pack.path) if content is None else store.write(pack.path, content)
    with open_review(store, current, current) as review:
        tally(review)
        page = page_of(review)
    assert (page.count("could not be read"), page.count("<img")) == (4, 0)


def test_size_and_requests_do_not_grow(monkeypatch):
    def cost(partitions, count):
        faults = {"reason": lambda at: "silent" if at % 10 == 5 else "", "detail": "long " * 200}
        index = pa.concat_tables(rows(count, f"day{at:03d}", HAN, 4, **faults) for at in range(partitions))
        with reviewed(index) as review:
            reads, read = [], review.store.read
            monkeypatch.setattr(review.store, "read", lambda *where: reads.append(where) or read(*where))
            return len(page_of(review).encode()), len(reads)

    (small, few), (large, many) = cost(10, 30), cost(365, 50)
    assert large < 1.1 * small < 45_000
    assert max(few, many) <= 10


def test_a_long_clip_has_a_small_picture():
    assert len(feature_picture(np.random.default_rng(0).normal(size=(30_000, 256)))) < 40_000


def test_the_report_imports_no_compiler():
    code = "import sys, etl_lib.report.page, etl_lib.checks.warnings; sys.exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@settings(max_examples=40)
@given(
    texts=st.lists(st.text(min_size=1), min_size=1, max_size=12),
    seconds=st.sampled_from([1 / 16000, 1, 3600]),
    reason=st.sampled_from(["", "", "silent"]),
)
def test_any_text_and_length_gets_a_page(texts, seconds, reason):
    old = rows(12, reason=reason)
    odd = rows(len(texts), "z", seconds=seconds, frames=1, **dict.fromkeys(["text", "speaker"], texts.__getitem__))
    with reviewed(old, odd, before=old) as review:
        page = page_of(review)
    assert page.count("<details") == len(review.draft.findings)
    assert "\0" not in page
