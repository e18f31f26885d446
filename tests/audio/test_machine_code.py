import os
import subprocess
import sys

import numpy as np
import pytest

import etl_lib
from etl_lib.audio.dynamics import finish
from etl_lib.audio.machine_code import MachineCode
from etl_lib.audio.tables import kernel_tables
from etl_lib.settings import FeatureSettings

_KERNEL = """
import math
from numba import types
from etl_lib.audio.lanes import compiled, stage
from sizes import size

@stage
def total(values):
    if not len(values):
        raise ValueError
    return size() + values[0]

@compiled
def by_numba():
    return size()

@stage
def needs_numba(values):
    return int(math.gamma(values[0]))

gil_state = types.ExternalFunction("PyGILState_Check", types.int32())

@stage
def holds_gil():
    return gil_state()
"""
_START = """
import os, pathlib, sys, threading, time, numpy as np
from etl_lib import code_cache
from etl_lib.audio.machine_code import MachineCode
code_cache._PACKAGE = pathlib.Path.cwd()
total = MachineCode("small", "total")
"""


@pytest.fixture
def python(tmp_path):
    """Run code beside a small kernel, which compiles quickly, and which has its own cache."""
    (tmp_path / "small.py").write_text(_KERNEL)
    set_size(tmp_path, 8)

    def run(code, **variables):
        command, environment = [sys.executable, "-B", "-c", _START + code], os.environ | variables
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300)
        return (done.stdout or done.stderr.splitlines()[-1]).strip()

    return run


def set_size(folder, size):
    (folder / "sizes.py").write_text(f"from etl_lib.audio.lanes import stage\n@stage\ndef size(): return {size}")


def test_a_second_process_runs_the_kernel_without_numba():
    etl_lib.mfcc(np.ones(9, "f"))
    code = "import etl_lib, numpy, sys; etl_lib.mfcc(numpy.ones(9, 'f')); sys.exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.slow
def test_it_compiles_again_for_other_sources_types_or_processors_and_only_then(python, tmp_path):
    call = "print(total(np.ones(1, int)), 'numba' in sys.modules, end=' ')"
    by_numba = "; import small; print(small.by_numba())"
    assert python(call + by_numba) == "9 True 8"
    assert python(f"{call}; {call.replace('int)', 'np.uint8)')}") == "9 False 9 True"
    assert python(call, NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="") == "9 True"
    assert python(call) == "9 False"
    set_size(tmp_path, 512)
    assert python(call + by_numba) == "513 True 512"


@pytest.mark.slow
def test_files_that_change_under_a_running_program_are_refused_and_not_kept(python, tmp_path):
    assert "Start it again" in python("print('#', file=open('small.py', 'a'), flush=True); total(np.ones(1, int))")
    assert not list(tmp_path.rglob("*.code"))


@pytest.mark.slow
def test_an_exception_fails_the_call_and_code_that_needs_numba_is_refused(python):
    assert python("total(np.ones(0, int))") == "RuntimeError: The compiled function small.total failed."
    assert "cannot run without Numba" in python("MachineCode('small', 'needs_numba')(np.ones(1))")


_FORK_WHILE_LOADING = """
threading.Thread(target=total, args=[np.ones(1, int)]).start()
while "numba" not in sys.modules:
    time.sleep(0.01)
if not os.fork():
    os._exit(total(np.ones(1, int)))
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""


@pytest.mark.slow
def test_a_child_that_is_forked_during_the_first_call_can_call_it(python):
    assert python(_FORK_WHILE_LOADING) == "9"


@pytest.mark.slow
def test_a_call_releases_the_gil(python):
    assert python("print(MachineCode('small', 'holds_gil')())") == "0"


@pytest.mark.parametrize("argument", [np.ones(9)[::2], [1.0], 1.0, np.int64(1)])
def test_an_argument_that_the_code_would_misread_is_refused(argument):
    with pytest.raises(TypeError, match="arrays in C's order"):
        MachineCode("etl_lib.audio.kernel", "analyse")(argument)


def test_static_features_of_another_width_are_refused():
    with pytest.raises(ValueError, match=r"shape \(5, 80\), and not \(5, 13\)"):
        finish(np.zeros((5, 80)), FeatureSettings())


@pytest.mark.parametrize("frames", [1, 8, 16, 17])
@pytest.mark.parametrize(
    "features",
    [
        {},
        {"dim": 1},
        {"kind": "fbank", "dim": 256},
        {"window_ms": 1, "step_ms": 100},
        {"kind": "kaldi_fbank", "dim": 3},
    ],
)
def test_the_kernel_keeps_within_the_lengths_that_it_asks_for(features, frames):
    tables = kernel_tables(FeatureSettings(**features).analysis)
    signal = np.random.default_rng(0).normal(0, 3000, (frames - 1) * tables.step + tables.window).astype("f")
    fenced = [np.full(length + 2**14, 7, "f") for length in tables.lengths(frames)]
    MachineCode("etl_lib.audio.kernel", "analyse")(signal, tables, *(array[1 : 1 - 2**14] for array in fenced))
    assert all(array[0] == 7 and (array[1 - 2**14 :] == 7).all() for array in fenced)
