"""Alerts, expiry and each run's outcome, with a dataset on S3 and receivers on loopback."""

import email
import json
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest
import requests
from aiosmtpd.controller import Controller

import etl_lib
from etl_lib.catalog import history
from etl_lib.catalog.leases import hold
from etl_lib.storage import open_store
from speech_etl_airflow.alerts import is_news
from tests.browser import browser, tab  # noqa: F401
from tests.corpus import Corpus, wav
from tests.dags.corpora import delivery
from tests.servers import OFFLINE_S3, free_port, wait_for

pytestmark = pytest.mark.xdist_group("airflow")


@pytest.fixture
def inbox(received):
    """What has come during this test, by connection."""
    for messages in vars(received).values():
        messages.clear()
    return received


@pytest.fixture(scope="module")
def received(airflow):
    got = SimpleNamespace(hook=[], slack=[], mail=[], refusals=[])

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if got.refusals:
                return self.send_error(got.refusals.pop())
            getattr(got, self.path.strip("/")).append(message)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"ok")

    class Mail:
        async def handle_DATA(self, server, session, envelope):
            got.mail.append(email.message_from_bytes(envelope.content))
            return "250 OK"

    with HTTPServer(("127.0.0.1", 0), Hook) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        (mail := Controller(Mail(), "127.0.0.1", free_port())).start()
        url = f"http://127.0.0.1:{server.server_port}"
        extra = json.dumps({"disable_ssl": True, "disable_tls": True, "from_email": "airflow@example.invalid"})
        for name, fields in {
            "hook": {"conn_type": "http", "host": f"{url}/hook"},
            "slack": {"conn_type": "slackwebhook", "password": f"{url}/slack"},
            "mail": {"conn_type": "smtp", "host": "127.0.0.1", "port": mail.port, "extra": extra},
        }.items():
            airflow.api("POST", "connections", {"connection_id": name, **fields})
        yield got
        mail.stop()
        server.shutdown()


def test_a_warning_a_model_a_stop_and_a_date_with_no_data(airflow, folder, inbox, minio, tab):  # noqa: F811
    (store := open_store("s3://alerts/dataset")).fs.call_s3("create_bucket", Bucket="alerts")
    keys = {"login": OFFLINE_S3["AWS_ACCESS_KEY_ID"], "password": OFFLINE_S3["AWS_SECRET_ACCESS_KEY"]}
    extra = json.dumps({"endpoint_url": minio})
    airflow.api("POST", "connections", {"connection_id": "s3", "conn_type": "aws", "extra": extra, **keys})
    delivery(folder / "alerts", "2024-02-28")
    etl_lib.build(folder / "alerts/{date}", store.root, date="2024-02-28")
    corpus = delivery(folder / "alerts", "2024-03-01")
    corpus.add("low", audio=wav(1, 2, rate=8000), text="zebra [laughter-zebra]", split="train")
    bad = Corpus(folder / "alerts/2024-03-02")
    bad.add("empty", text="{zebra}?", audio=b"junk", split="train")

    inbox.refusals += [500, 503]
    airflow.finish("alerts", airflow.trigger("alerts", date="2024-03-01"))
    warning, model = sorted(inbox.hook, key=lambda message: message["event"], reverse=True)
    assert (warning["event"], model["event"], inbox.slack) == ("warning", "model", [])
    assert "upsampled (1 utterance), markup (1 utterance)" in warning["text"]
    assert warning["link"].endswith(history.read_version(store).report)
    assert history.expired_numbers(store) == {1}

    assert (
        airflow.finish("alerts", airflow.trigger("alerts", date="2024-03-02"), "failed")["expire"] == "upstream_failed"
    )
    assert [message["event"] for message in inbox.hook[2:]] == ["stopped"]
    (stop,) = inbox.slack
    assert "1 of the 1 utterances of partition 2024-03-02 were rejected" in stop["text"]
    assert "/reports/stopped/" in stop["text"]
    assert inbox.hook[2]["log_link"] == inbox.hook[2]["run_link"] + "/tasks/plan"
    assert inbox.hook[2]["log_link"].startswith(f"{airflow.url}/dags/alerts/runs/manual__")
    assert [message["To"] for message in inbox.mail] == ["a@example.invalid"] * 3
    mails = [part.get_payload(decode=True) for message in inbox.mail for part in message.get_payload()]
    assert "zebra" not in str([inbox.hook, inbox.slack, mails])

    airflow.finish("alerts", airflow.trigger("alerts", date="2042-03-01"))
    assert len(inbox.hook) == 3

    # The link is opened with no login.
    link = warning["link"]
    assert requests.get(link, timeout=120).status_code == 401
    tab.goto(link)
    tab.locator("input[name=username]").fill("admin")
    tab.locator("input[name=password]").fill(airflow.password)
    tab.locator("button[type=submit]").click()
    tab.wait_for_url(link)
    assert "version 2" in tab.frame_locator("iframe").locator("h1").inner_text().lower()
    assert warning["run_link"] == airflow.url + tab.get_by_role("link", name="Run").get_attribute("href")

    tab.goto(f"{airflow.url}/speech-etl/dags/alerts")
    nothing, stopped, built = tab.locator(".runs .words").all_inner_texts()
    tab.screenshot(path=folder.parent / "runs.png", full_page=True)
    assert nothing.startswith("There is no data for 2042-03-01")
    assert "already been trained on" in nothing
    assert "In plan: 1 of the 1 utterances" in stopped
    assert built.startswith("Published version 2: 3 added.")
    assert "Expired 1 version" in built
    assert tab.locator(".runs .bad").count() == 2
    assert tab.locator(".runs .day").all_inner_texts() == ["2042-03-01", "2024-03-02", "2024-03-01"]
    assert inbox.hook[2]["log_link"] == airflow.url + tab.get_by_role("link", name="Log").get_attribute("href")

    # The next drop has the same fault as the first.
    delivery(folder / "alerts", "2024-03-03").add("low again", audio=wav(2, 2, rate=8000), split="train")
    airflow.finish("alerts", airflow.trigger("alerts", date="2024-03-03", train=False))
    assert airflow.get("/speech-etl/dags/alerts").text.count("upsampled (1 utterance)") == 2
    assert len(inbox.hook) == 3


def test_a_warning_is_told_again_only_if_it_is_far_worse_or_a_month_old():
    def after(days, gained):
        return is_news({"gained": 10, "time": "2024-03-01T00:00Z"}, gained, datetime(2024, 3, 1, tzinfo=UTC) + days)

    assert [after(timedelta(1), gained) for gained in (0, 10, 20, 21)] == [False, False, False, True]
    assert after(timedelta(31), 1)


def test_a_silent_source_is_told_and_expiry_gives_way(airflow, folder, inbox):
    delivery(folder / "silent", "2024-03-01")
    etl_lib.build(folder / "silent/{date}", folder / "silent-dataset", date="2024-03-01")
    with hold(open_store(folder / "silent-dataset"), "write"):
        airflow.unpause("silent")
        (run,) = wait_for(lambda: airflow.runs("silent"), "the scheduled run", pause=1)
        states = airflow.finish("silent", run)  # an alert that does not arrive fails only its own task
    assert [task for task, state in states.items() if state == "failed"] == ["notify"]
    assert states["expire"] == "skipped"
    assert "absent was not told: Airflow has no such connection" in airflow.failure("silent", run, "notify")
    assert "In notify: absent was not told" in airflow.get("/speech-etl/dags/silent").text
    (message,) = inbox.hook
    assert (message["event"], "No new data has come" in message["text"]) == ("silent", True)


def test_a_typo_in_a_corpus_file_leaves_its_dataset_on_the_page(airflow, folder):
    Corpus(folder / "mistyped", 2, split="train").build(folder / "mistyped-dataset")
    with (folder / "mistyped.yaml").open("a") as file:
        file.write("features: {dimm: 13}\n")

    def parse_until(dag_file, condition):
        """Airflow overlooks a change that comes while it is parsing the file, so the file is touched at each look."""
        wait_for(lambda: condition() or (folder / dag_file).touch(), f"the parse of {dag_file}", 300, pause=2)

    parse_until("speech_etl_check.py", lambda: "dimm" in str(airflow.api("GET", "importErrors")))
    parse_until("speech_etl_corpora.py", lambda: "mistyped" not in airflow.dag_ids())
    card = airflow.get("/speech-etl/").text.partition('id="mistyped"')[2].partition("</section>")[0]
    assert "there is no setting features.dimm" in card
    assert "build main" in card
