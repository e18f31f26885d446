import csv
import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("wheel")]

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The wheel, unpacked outside the checkout."""
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder], cwd=ROOT, check=True)
    zipfile.ZipFile(next(folder.glob("*.whl"))).extractall(folder / "site")
    return folder / "site"


def run(site, *arguments):
    environment = os.environ | {"PYTHONPATH": str(site), "AIRFLOW_HOME": str(site.parent / "airflow")}
    return subprocess.run(
        [sys.executable, *arguments], cwd=site.parent, env=environment, capture_output=True, text=True
    )


def test_init_writes_files_from_which_airflow_makes_a_dag(site):
    assert run(site, "-m", "etl_lib", "init", "mine", "--name", "calls", "--source", 'raw: "a"').returncode == 0
    code = "import runpy, speech_etl_dag; print(speech_etl_dag.__file__, *runpy.run_path('mine/speech_etl_corpora.py'))"
    parsed = run(site, "-c", code)
    assert {str(site / "speech_etl_dag.py"), "speech_etl_calls"} <= set(parsed.stdout.split()), parsed.stderr

    (site.parent / "mine/calls.yaml").write_text("edited")
    assert run(site, "-m", "etl_lib", "init", "mine", "--name", "calls").returncode == 2
    assert (site.parent / "mine/calls.yaml").read_text() == "edited"


def test_the_demo_runs_from_the_wheel(site):
    assert sum(path.stat().st_size for path in site.glob("etl_lib/sample/**/*")) <= 3_000_000
    assert (
        run(
            site, "-c", "import pathlib; from etl_lib.cli.demo import prepare; prepare(pathlib.Path('demo'))"
        ).returncode
        == 0
    )
    corpus = site.parent / "demo/dags/sample.yaml"
    corpus.write_text(re.sub(r"epochs: \d+", "epochs: 1", corpus.read_text()))
    demo = run(site, "-m", "etl_lib", "demo", "demo")
    assert demo.returncode == 0, demo.stderr
    first, model, second = re.split(r"\nModel |, version 2\n", demo.stdout)
    assert "800 listed = 800 accepted" in first
    assert not re.search("Warning|Not run", first)
    assert "test: WER" in model
    assert model.count(".opus") == 4
    assert "880 listed = 877 accepted" in second
    assert "80 need decoding" in demo.stderr
    findings = run(site, "-m", "etl_lib", "show", "demo/dataset", "--findings").stdout.splitlines()[1:]
    wrong = {f"synthetic-en-gb-x-rp-{name},main,mismatch" for name in ("m3-07", "m3-29", "f1-12")}
    assert {",".join(row[:3]) for row in csv.reader(findings)} == wrong


def test_the_demo_leaves_a_folder_of_other_files_alone(site):
    refused = run(site, "-m", "etl_lib", "demo", ".")
    assert (refused.returncode, "holds other files" in refused.stderr) == (2, True)
