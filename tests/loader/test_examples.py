"""Each example trains in a process of its own, as a user would run it."""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[2] / "examples"


def train(name, uri, needs, **environment):
    if missing := [module for module in needs if not find_spec(module)]:
        pytest.skip(f"{missing[0]} is not installed")
    command = [sys.executable, EXAMPLES / name, uri]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment, timeout=240)
    assert done.returncode == 0, done.stderr
    first, _, last = map(float, re.findall(r"loss (\S+)", done.stdout))
    assert 0 < last < 0.97 * first
    return done.stdout


def utterances(output):
    return [int(count) for count in re.findall(r"(\d+) utterances", output)]


def test_pytorch_on_two_ranks(made, tmp_path):
    group = {"WORLD_SIZE": "2", "INIT_METHOD": f"file://{tmp_path}/group", "GLOO_SOCKET_IFNAME": "lo"}
    with ThreadPoolExecutor(2) as pool:
        ranks = list(pool.map(lambda rank: train("pytorch_ctc.py", made.uri, ["torch"], RANK=rank, **group), "01"))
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
