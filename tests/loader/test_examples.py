"""Each example trains in a process of its own, as a user would run it."""

import json
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import pytest

from etl_lib.catalog.history import commit, open_version
from etl_lib.catalog.version import Cause
from etl_lib.storage import open_store
from tests.corpus import spoken_digits

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[2] / "examples"


def train(name, uri, needs, *arguments, **environment):
    if missing := [module for module in needs if not find_spec(module)]:
        pytest.skip(f"{missing[0]} is not installed")
    command = [sys.executable, EXAMPLES / name, uri, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment, timeout=600)
    assert done.returncode == 0, done.stderr
    first, _, last = map(float, re.findall(r"loss (\S+)", done.stdout))
    assert 0 < last < 0.97 * first
    return done.stdout


def utterances(output):
    return [int(count) for count in re.findall(r"(\d+) utterances", output)]


def test_pytorch_on_two_ranks_that_see_different_current_versions(made, tmp_path):
    """The second rank has a copy of the dataset, in which a build has published since the first rank looked."""
    later = open_store(shutil.copytree(made.uri, tmp_path / "later"))
    first = open_version(later)
    assert commit(later, first.next(2, Cause(command="drop"), "drop", partitions={"p0": first.partitions["p0"]}))
    uris = {"0": made.uri, "1": later.root}
    group = {"WORLD_SIZE": "2", "INIT_METHOD": f"file://{tmp_path}/group", "GLOO_SOCKET_IFNAME": "lo"}
    with ThreadPoolExecutor(2) as pool:
        ranks = list(pool.map(lambda rank: train("pytorch_ctc.py", uris[rank], ["torch"], RANK=rank, **group), "01"))
    assert [a + b for a, b in zip(*map(utterances, ranks), strict=True)] == [151] * 3


def test_jax_compiles_each_shape_once(made):
    output = train("jax_ctc.py", made.uri, ["jax", "optax"], JAX_PLATFORMS="cpu")
    assert utterances(output) == [151] * 3
    assert output.count("compiling") == 2


def test_keras_fit(made):
    output = train("keras_fit.py", made.uri, ["tensorflow"], KERAS_BACKEND="tensorflow")
    first, _, last = map(float, re.findall(r"dev ([\d.]+)", output))
    assert last < first


def test_tf_distribute_with_sparse_labels(made):
    assert utterances(train("tf_distribute.py", made.uri, ["tensorflow"], KERAS_BACKEND="tensorflow")) == [151] * 3


@pytest.fixture(scope="module")
def digits(data, tmp_path_factory):
    """Few clips, since Whisper takes as long over one word as over 30 seconds. The filter leaves out the wrong one."""
    folder = tmp_path_factory.mktemp("digits")
    corpus = spoken_digits(folder / "corpus", data, train=["3_theo_9", "7_lucas_9", "8_lucas_9"], test=["7_theo_0"])
    for name, row in corpus.rows.items():
        row["confidence"] = 0.1 if name == "8_lucas_9" else 0.9
    corpus.edit("8_lucas_9", text="Wrong.")
    corpus.build(folder / "dataset", {"shards.audio": True})
    return str(folder / "dataset")


def test_whisper_is_fine_tuned_and_stored_with_its_error_rates(digits, bucket):
    train("finetune_whisper.py", digits, ["torch", "transformers"], f"{bucket}/model", "--where", "confidence > 0.6")
    model = open_store(f"{bucket}/model")
    assert json.loads(model.read("metrics.json")) == {"test": {"wer": 0, "cer": 0, "utterances": 1}}
    assert {"config.json", "model.safetensors", "tokenizer.json"} <= set(model.paths(""))


def test_wav2vec2_is_fine_tuned_with_ctc(digits, tmp_path):
    train("finetune_wav2vec2.py", digits, ["torch", "transformers"], tmp_path, "--where", "confidence > 0.6")
    assert (tmp_path / "model.safetensors").exists()
