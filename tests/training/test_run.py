"""Deciding, claiming and launching, with a trainer of a few lines in place of the built-in one."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from etl_lib.catalog.history import mark_expired
from etl_lib.catalog.leases import Lease, live_leases
from etl_lib.errors import DataError, UsageError
from etl_lib.settings import KEYS, TrainSettings, read_overrides, resolve
from etl_lib.settings.train import FORM_KEYS
from etl_lib.storage import open_store
from etl_lib.training.jobs import claims
from etl_lib.training.jobs.contract import JobError
from etl_lib.training.jobs.run import train
from etl_lib.training.model.models import list_models
from tests.corpus import Corpus
from tests.servers import running, wait_for

REPORT = """
from etl_lib.storage import open_store
output = open_store(os.environ["SPEECH_ETL_OUTPUT"])
output.write("metrics.json", b'{"test": {"wer": 0.25, "cer": 0.125}}')
seen = [sys.argv[1:], os.environ["SPEECH_ETL_DATASET"], os.environ["SPEECH_ETL_VERSION"]]
output.write("seen.json", json.dumps(seen).encode())
"""


def until(path):
    return f"while not os.path.exists({str(path)!r}): time.sleep(0.02)"


def pins(dataset):
    return {terms.version for terms in live_leases(open_store(dataset), "train").values()}


def is_alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return bool(state) and not state.startswith("Z")


def test_own_trainer_gets_the_dataset_the_pinned_version_and_an_output(corpus, place, own_trainer):
    corpus.build(place)
    corpus.add("late", split="train")
    corpus.build(place)
    outcome = train(place, 1, own_trainer(REPORT, "--data={dataset}@{version}", "{output}", "{other} $HOME; `x`"))
    assert (outcome.trained, outcome.version, outcome.metrics) == (True, 1, {"test": {"wer": 0.25, "cer": 0.125}})
    assert outcome.model.startswith(f"{place}/models/")
    seen = json.loads(open_store(outcome.model).read("seen.json"))
    assert seen == [[f"--data={place}@1", outcome.model, "{other} $HOME; `x`"], place, "1"]
    (model,) = list_models(open_store(place))
    assert (model.uri, model.version, model.metrics) == (outcome.model, 1, outcome.metrics)
    assert not pins(place)


def test_the_same_data_is_trained_on_once_unless_asked(corpus, dataset, own_trainer):
    first = train(dataset, None, own_trainer())
    second = train(dataset, None, own_trainer(gpus=0, checkpoint_steps=5, timeout_hours=1))
    assert (second.trained, second.model, own_trainer.runs()) == (False, first.model, 1)
    assert "already been trained on" in second.reason

    again = train(dataset, None, own_trainer(), again=True)
    assert (again.trained, own_trainer.runs()) == (True, 2)
    assert again.model != first.model
    assert train(dataset, None, own_trainer()).model == again.model

    assert train(dataset, None, own_trainer(epochs=3)).trained
    corpus.edit("u002", text="something else")
    corpus.build(dataset)
    assert train(dataset, None, own_trainer()).trained


def test_a_new_version_with_the_same_shards_is_not_new_data(corpus, dataset, own_trainer, tmp_path):
    first = train(dataset, None, own_trainer())
    assert corpus.build(dataset, {"checks.max_rejected": 0.5})["version"] == 2
    assert not train(dataset, None, own_trainer()).trained
    moved = shutil.move(dataset, tmp_path / "moved")
    assert train(str(moved), None, own_trainer()).model == first.model.replace(dataset, str(moved))


def test_own_trainer_trains_again_when_punctuation_or_a_column_changes(corpus, dataset, own_trainer):
    def trains(**cells):
        corpus.edit("u002", **cells)
        assert corpus.build(dataset, {"shards.audio": True})["published"]
        return train(dataset, None, own_trainer()).trained

    assert trains(text="red green")
    assert trains(text="Red, green.")
    assert trains(confidence="0.2")
    corpus.replace_audio("u003", corpus.store.read("u003.wav"))
    assert not trains()


def test_small_changes_are_skipped_until_they_add_up(corpus, dataset, own_trainer):
    settings = own_trainer(min_new_hours=2.5 / 3600)
    first = train(dataset, None, settings)
    outcomes = []
    for name in "abcd":
        corpus.add(name, seconds=1, split="train")
        corpus.build(dataset)
        outcomes.append(train(dataset, None, settings))
    assert [outcome.trained for outcome in outcomes] == [False, False, True, False]
    assert (outcomes[1].model, outcomes[1].version) == (first.model, 1)
    assert "train.min_new_hours" in outcomes[1].reason
    assert train(dataset, None, settings, again=True).trained


def test_new_features_are_never_a_small_change(corpus, dataset, own_trainer):
    train(dataset, None, own_trainer(min_new_hours=100))
    corpus.build(dataset, {"features.dim": 20})
    assert train(dataset, None, own_trainer(min_new_hours=100)).trained


def test_rival_runs_start_one_job_and_share_its_model(corpus, place, own_trainer):
    corpus.build(place)
    with ThreadPoolExecutor(4) as pool:
        outcomes = list(pool.map(lambda _: train(place, None, own_trainer("time.sleep(1)")), range(4)))
    assert own_trainer.runs() == 1
    assert sorted(outcome.trained for outcome in outcomes) == [False, False, False, True]
    assert len({outcome.model for outcome in outcomes}) == 1


def test_a_job_longer_than_its_lease_stays_claimed_and_pinned(dataset, own_trainer, tmp_path, monkeypatch):
    monkeypatch.setattr(claims, "HEARTBEAT_SECONDS", 2)
    settings = own_trainer(until(tmp_path / "go"))
    with ThreadPoolExecutor(2) as pool:
        runs = [pool.submit(train, dataset, None, settings) for _ in range(2)]
        time.sleep(4)
        pinned = pins(dataset)
        (tmp_path / "go").touch()
    assert (pinned, own_trainer.runs(), sum(run.result().trained for run in runs)) == ({1}, 1, 1)


def test_a_failure_shows_the_last_lines_and_the_next_run_goes_on_in_the_same_folder(dataset, own_trainer):
    settings = own_trainer(
        "saved = os.environ['SPEECH_ETL_OUTPUT'] + '/saved'\n"
        "if not os.path.exists(saved):\n"
        "    open(saved, 'w'); [print('line', n) for n in range(100)]; os.write(2, b'bad \\xff'); sys.exit(3)"
    )
    with pytest.raises(JobError, match=r"(?s)exit status was 3.*line 98\nline 99\nbad") as failure:
        train(dataset, None, settings)
    assert "line 50" not in str(failure.value)
    assert (list_models(open_store(dataset)), pins(dataset)) == ([], set())
    assert train(dataset, None, settings).trained


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_killed_launcher_takes_its_job_along_and_blocks_no_later_run(dataset, own_trainer, tmp_path, stop):
    settings = own_trainer(until(tmp_path / "go"))
    launcher = (
        "import signal, sys; from etl_lib.settings import TrainSettings\n"
        "from etl_lib.training.jobs import claims, run\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler); claims.HEARTBEAT_SECONDS = 2\n"
        "run.train(sys.argv[1], None, TrainSettings.model_validate_json(sys.argv[2]))"
    )
    with running([sys.executable, "-c", launcher, dataset, settings.model_dump_json()]) as process:
        (job,) = wait_for(own_trainer.pids, "the job to start")
        process.send_signal(stop)
        wait_for(lambda: not is_alive(job), "the job to end", 10)
    (tmp_path / "go").touch()
    assert train(dataset, None, settings).trained


def test_a_job_is_stopped_at_its_timeout(dataset, own_trainer):
    with pytest.raises(JobError, match=r"train\.timeout_hours"):
        train(dataset, None, own_trainer("time.sleep(60)", timeout_hours=0.5 / 3600))


def test_a_version_that_expires_while_its_lease_is_taken_is_refused(corpus, dataset, own_trainer):
    corpus.add("late", split="train")
    corpus.build(dataset)
    expire = Lease(open_store(dataset), "expire")
    expire.acquire()
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(train, dataset, 1, own_trainer())
        wait_for(lambda: pins(dataset), "the lease")
        mark_expired(open_store(dataset), 1)
        expire.release()
    with pytest.raises(UsageError, match="has expired"):
        run.result()
    assert own_trainer.runs() == 0


def test_what_cannot_be_trained_is_refused_with_its_cause(dataset, own_trainer, tmp_path):
    with pytest.raises(UsageError, match="no dataset"):
        train(str(tmp_path / "nothing"), None, own_trainer())
    with pytest.raises(UsageError, match=r"train\.command needs 'no-such-trainer'"):
        train(dataset, None, TrainSettings(command="no-such-trainer --fast"))
    with pytest.raises(UsageError, match=r"train\.gpus is 64, but nvidia-smi finds"):
        train(dataset, None, own_trainer(gpus=64))
    Corpus(tmp_path / "tests", 3, split="test").build(tmp_path / "no-train", {"checks.require_train": False})
    with pytest.raises(DataError, match="no train split"):
        train(str(tmp_path / "no-train"), None, own_trainer())
    assert own_trainer.runs() == 0
    with pytest.raises(DataError, match=r"metrics\.json must hold numbers by split"):
        train(dataset, None, own_trainer("open(sys.argv[1] + '/metrics.json', 'w').write('[1]')", "{output}"))


def test_a_local_image_is_given_to_docker(dataset, tmp_path, monkeypatch):
    """No Docker engine runs in the tests, so this checks the call."""
    docker = tmp_path / "bin/docker"
    docker.parent.mkdir()
    docker.write_text(f'#!/bin/sh\nprintf "%s\\n" "$SPEECH_ETL_VERSION" "$@" > {tmp_path}/call\n')
    docker.chmod(0o755)
    monkeypatch.setenv("PATH", f"{docker.parent}{os.pathsep}{os.environ['PATH']}")
    outcome = train(dataset, None, TrainSettings(image="example/trainer:1", command="fit '{output}' -v", gpus=2))
    version, *call = Path(tmp_path / "call").read_text().splitlines()
    assert (version, call[0], call[-3:]) == ("1", "run", ["example/trainer:1", outcome.model, "-v"])
    assert {"--entrypoint=fit", "--gpus=2", "--env=SPEECH_ETL_VERSION", f"--volume={dataset}:{dataset}"} < set(call)
    assert "--shm-size=8g" in call

    settings = resolve(
        read_overrides(None, ["train.image=a", "train.env={PATH: /opt/bin}", "train.secrets=HF_TOKEN"])
    ).train
    with pytest.raises(UsageError, match="names HF_TOKEN, but that variable is not set"):
        train(dataset, None, settings.model_copy(update={"command": ("fit",)}))
    monkeypatch.setenv("HF_TOKEN", "hush")
    train(dataset, None, settings.model_copy(update={"command": ("fit",)}))
    assert {"--env=PATH=/opt/bin", "--env=HF_TOKEN"} < set(Path(tmp_path / "call").read_text().splitlines())


def test_a_local_trainer_gets_its_variables_and_its_secrets_stay_out_of_the_log(dataset, own_trainer, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "one\ntwo")
    code = "sys.exit(f\"{os.environ['Mode']} {os.environ['HF_TOKEN']} {len(os.environ['HF_TOKEN'])}\")"
    with pytest.raises(JobError, match=r"fast \*\*\*\n\*\*\* 7"):
        train(dataset, None, own_trainer(code, env={"Mode": "fast"}, secrets="HF_TOKEN"))


@pytest.mark.parametrize(
    ("assignments", "message"),
    [
        (["train.launcher=kubernetes"], "needs train.image"),
        (["train.launcher=vertex", "train.image=a"], "needs train.vertex.project"),
        (["train.image=--privileged"], "train.image cannot be"),
        (["train.command=fit 'a"], "No closing quotation"),
        (["train.vertex.region=example.com/"], "train.vertex.region cannot be"),
        (["train.epochs=0"], "train.epochs cannot be"),
    ],
)
def test_wrong_settings_are_named(assignments, message):
    with pytest.raises(UsageError, match=message):
        resolve(read_overrides(None, assignments))


def test_no_form_key_takes_free_text():
    assert set(FORM_KEYS) < set(KEYS)
    for key in FORM_KEYS:
        with pytest.raises(UsageError):
            resolve(read_overrides(None, [f"{key}=gs://elsewhere/x"]))
