"""The plugin's page, in the real API server. tests/docker checks it against each DAG's permissions."""

import re

import pytest
import requests

from etl_lib.catalog import history
from etl_lib.cli.demo import DAG_ID
from etl_lib.settings import TrainSettings
from etl_lib.storage import open_store
from etl_lib.training.evaluation.evaluate import evaluate
from etl_lib.training.jobs.run import train
from etl_lib.training.model.models import list_models
from tests.browser import browser, tab  # noqa: F401
from tests.corpus import Corpus, spoken_digits, wav
from tests.dags.corpora import corpus_files
from tests.servers import wait_for

pytestmark = pytest.mark.xdist_group("airflow")


@pytest.fixture(scope="module")
def store(folder):
    """A dataset with twelve versions, each one clip longer. The last clip gets a warning."""
    corpus, store = Corpus(folder / "page"), open_store(folder / "page <i>dataset")
    for number in range(12):
        corpus.add(f"u{number}", split="train", audio=wav(number, rate=8000 if number == 11 else 16000))
        corpus.build(store.root)
    return store


def test_a_user_logs_in_triggers_a_run_and_opens_its_report(airflow, folder, tab):  # noqa: F811
    tab.set_default_timeout(120_000)
    tab.goto(f"{airflow.url}/dags/{DAG_ID}")
    tab.locator("input[name=username]").fill("admin")
    tab.locator("input[name=password]").fill(airflow.password)
    tab.locator("button[type=submit]").click()
    tab.get_by_test_id("trigger-dag-button").click()
    form = tab.get_by_role("dialog")
    form.locator("[name=element_partition]").fill("typed")
    form.locator("label:has(> input[name=element_train])").click()
    form.get_by_test_id("trigger-dag-submit").click()

    (run,) = wait_for(lambda: airflow.runs(DAG_ID), "the run", 120, pause=1)
    tab.goto("about:blank")  # the UI's polling would take a core from the tasks
    states = airflow.finish(DAG_ID, run)
    assert (states["publish"], states["train"]) == ("success", "skipped")
    assert list(history.read_version(open_store(folder.parent / "dataset")).partitions) == ["typed"]

    tab.goto(f"{airflow.url}/dags/{DAG_ID}/runs/{run}/tasks/publish/details")
    tab.get_by_role("link", name="Report").click()
    tab.wait_for_url("**/reports/*.html")
    frame = tab.frame_locator("iframe")
    assert "version 1" in frame.locator("h1").inner_text().lower()

    tab.get_by_role("link", name="Dataset tab").click()
    assert "build typed" in frame.locator("table.versions").inner_text()
    assert f"speech-etl review {folder.parent / 'dataset'} --output review.html" in frame.locator("body").inner_text()
    frame.get_by_role("link", name="Report").click()
    tab.wait_for_url("**/reports/*.html")  # in place of Airflow's page, and not inside it
    assert "version 1" in frame.locator("h1").inner_text().lower()


def test_from_a_new_drop_to_whispers_wer(airflow, folder, data):
    pytest.importorskip("transformers", reason="transformers is not installed")
    corpus = spoken_digits(folder / "whisper/2024-03-01", data, train=["3_theo_9"], test=["7_theo_0"])
    corpus.edit("7_theo_0", text="Seven, he said.")  # two words that Whisper cannot hear
    run = airflow.trigger("whisper", date="2024-03-01")
    assert airflow.finish("whisper", run)["train"] == "success"
    (model,) = list_models(open_store(folder / "whisper-dataset"))
    assert evaluate(open_store(folder / "whisper-dataset"), [model.name], None, "test", None)["warnings"] == []
    assert (wer := model.metrics["test"]["wer"]) >= 2 / 3
    assert re.search(rf'<td>test\s+<td class="n">{wer:.1%}', airflow.get("/speech-etl/dags/whisper").text)


def test_the_tab_and_the_asset_event_say_that_new_data_made_a_better_model(airflow, folder):
    corpus, dataset = Corpus(folder / "learning"), str(folder / "learning-dataset")
    corpus.add("first", split="train")
    corpus.add(*(f"t{n}" for n in range(20)), split="test", accent=lambda n: ("north", "<b>south")[n % 2])
    corpus.build(dataset)
    earlier = train(dataset, None, TrainSettings(**corpus_files()["learning"]["train"]))
    corpus.add("second", split="train")
    assert airflow.finish("learning", airflow.trigger("learning"))["compare"] == "success"

    (event,) = airflow.events("learning", of_models=True)
    expected = {"verdict": "better", "against": earlier.model.rpartition("/")[2], "earlier": 0.5, "new": 0}
    assert {name: event["extra"][name] for name in expected} == expected
    page = airflow.get("/speech-etl/dags/learning").text
    assert "Better</b>: test WER 0.0% against 50.0% on 20 utterances" in page
    assert re.search(r'accent</span> &lt;b&gt;south\s+<td class="n">10\s+<td class="n">100.0%', page)


def test_the_page_lists_versions_and_their_hours(airflow, store):
    def versions(text):
        return [int(number) for number in re.findall(r"<title>Version (\d+)", text)]

    everything, own = airflow.get("/speech-etl/").text, airflow.get("/speech-etl/dags/page").text
    assert 'id="bad"' in everything
    assert 'id="consumer"' not in everything
    assert "/speech-etl/dags/page?before=3" in everything
    assert versions(own) == list(range(1, 13))
    assert versions(airflow.get("/speech-etl/dags/page?before=3").text) == [1, 2]
    assert "Version 12: 6.0 s" in own
    assert "page &lt;i&gt;dataset" in own
    assert "<i>" not in own + everything


def test_a_reports_clip_plays_on_the_dataset_tab(airflow, store, tab):  # noqa: F811
    tab.goto(f"{airflow.url}/dags/page/plugin/speech-dataset")
    tab.locator("input[name=username]").fill("admin")
    tab.locator("input[name=password]").fill(airflow.password)
    tab.locator("button[type=submit]").click()
    frame = tab.frame_locator("iframe")
    frame.get_by_role("link", name="Report").first.click()
    tab.wait_for_url("**/reports/*.html")
    (player := frame.locator("audio")).click(position={"x": 20, "y": 18})
    wait_for(lambda: player.evaluate("audio => audio.currentTime") > 0.2, "the clip to play", 30)


def test_nothing_is_served_without_a_login(airflow, store):
    report = history.read_version(store).report
    for path in ("", "dags/page", f"dags/page/{report}", f"dags/page/view/{report}"):
        assert airflow.get(f"/speech-etl/{path}").status_code == 200
        assert requests.get(f"{airflow.url}/speech-etl/{path}", timeout=120).status_code == 401
    for path in ("docs", "openapi.json"):
        assert requests.get(f"{airflow.url}/speech-etl/{path}", timeout=120).status_code == 404


def test_only_the_datasets_own_reports_are_served(airflow, folder, store):
    report = history.read_version(store).report
    answer = airflow.get(f"/speech-etl/dags/page/{report}")
    assert answer.content == store.read(report)
    assert answer.headers["Content-Security-Policy"].startswith("sandbox; default-src 'none'")

    (folder / "1.html").write_text("outside")
    (folder / "page <i>dataset/reports/2.html").symlink_to(folder / "1.html")
    for path in (
        "page/reports/..%2F..%2F1.html",
        "page/reports/..%2Fversions%2F000001.json",
        f"page/reports/{folder}/1.html",
        "page/reports/2.html",
        "page/versions/000001.json",
        f"bad/{report}",
        f"consumer/{report}",
        "consumer",
        "absent",
    ):
        assert airflow.get(f"/speech-etl/dags/{path}").status_code == 404, path
