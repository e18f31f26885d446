"""What daily drops cost as a dataset grows: one on a large dataset, a year of them, a backfill, and looking after."""

import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import date, timedelta
from functools import partial
from pathlib import Path

import etl_lib
from benchmarks import made, speech
from benchmarks.counted import count_writes
from benchmarks.delay import emulator, upload
from benchmarks.measure import NO_LISTENER, SPEECH_ETL, Timing, build, in_turns, run
from benchmarks.pipeline import Bench
from etl_lib.catalog import history
from etl_lib.cli.demo import prepare
from etl_lib.maintenance.expiry import expire
from etl_lib.storage import open_store
from tests import servers
from tests.dags.stack import Airflow, parse_seldom

SMALL, LARGE, HUGE = 40_000, 400_000, 10_000_000
_NOT_DATA = {"versions", "copies", "notes", "published", "reports", "leases", "work", "receipts"}


def _counted_build(*arguments: object, cores: int = 1) -> Timing:
    return run(
        sys.executable, "-m", "benchmarks.counted", "build", *arguments, *NO_LISTENER, "--workers", 1, cores=cores
    )


def _written(timing: Timing) -> Counter:
    return Counter(json.loads(timing.output.splitlines()[-1]))


def _with_drop(bench: Bench, size: int) -> Timing:
    """Add 1,000 clips to a copy of a made dataset. The copy stays, as `after-SIZE`."""
    dataset = made.daily(bench.scratch / f"made-{size}", size)
    return _added(speech.drops(bench.scratch / "drop", 1, 1000), dataset, bench.scratch / f"after-{size}")


def _added(source: str, dataset: Path, copy: Path) -> Timing:
    shutil.rmtree(copy, ignore_errors=True)
    shutil.copytree(dataset, copy, copy_function=os.link)
    return _counted_build(source, copy, "--date", speech.FIRST_DAY)


def drop(bench: Bench) -> None:
    table, sizes = bench.table, (SMALL, LARGE, HUGE)
    small, large, huge = timings = in_turns(*(partial(_with_drop, bench, size) for size in sizes))
    for size, timing in zip(sizes, timings, strict=True):
        table.cpu(f"drop on {size:,}", timing)
        table.note(f"drop on {size:,}: written", _written(timing).total() / 1e6, "MB")
    table.target("drop on ten times as much: CPU", large.cpu_seconds / small.cpu_seconds, most=1.4)
    table.target("drop on ten times as much: memory", large.peak_mb / small.peak_mb, most=1.4)
    table.target(
        "drop on ten times as much: bytes written", _written(large).total() / _written(small).total(), most=1.4
    )
    table.target("drop on 10 million / on 40,000: CPU", huge.cpu_seconds / small.cpu_seconds, most=1.5)
    table.target("drop on 10 million: memory, in MB", huge.peak_mb, most=1500)


def warned(bench: Bench) -> None:
    """Noise on noise: with copies only among its own clips, and with copies of clips in every earlier drop too."""
    table, sizes, copy = bench.table, (SMALL, LARGE), bench.scratch / "after-noise"
    datasets = [made.daily_noise(bench.scratch / f"noise-{size}", size) for size in sizes]
    for name, returning in (("noise", False), ("returning noise", True)):
        source = made.noise(bench.scratch / name.replace(" ", "-"), returning)
        small, large = timings = in_turns(*(partial(_added, source, dataset, copy) for dataset in datasets))
        marked = {finding.check: finding.utterances for finding in history.read_version(open_store(copy)).findings}
        if marked != dict.fromkeys(("clipping", "duplicate_audio", "upsampled"), LARGE + 1000):
            sys.exit(f"Not every utterance raises the three warnings: {marked}")
        for size, timing in zip(sizes, timings, strict=True):
            table.cpu(f"{name} on {size:,}", timing)
        table.target(f"{name} on ten times as much: CPU", large.cpu_seconds / small.cpu_seconds, most=1.2)
        table.target(f"{name} on ten times as much: memory", large.peak_mb / small.peak_mb, most=1.2)


def asking(bench: Bench) -> None:
    """Requests to a dataset on the GCS emulator. The drop itself lies in a folder."""
    source = speech.drops(bench.scratch / "drop", 1, 1000)
    with emulator() as proxy:
        for size in (SMALL, LARGE):
            dataset = upload(made.daily(bench.scratch / f"made-{size}", size), str(size))
            for name in ("drop", "the same drop again"):
                proxy.requests = 0
                build(source, dataset, "--date", speech.FIRST_DAY, STORAGE_EMULATOR_HOST=proxy.url)
                bench.table.note(f"{name} on {size:,}", proxy.requests, "requests")


def looking(bench: Bench) -> None:
    table, datasets = bench.table, [bench.scratch / f"after-{size}" for size in (SMALL, HUGE)]
    for size, dataset in zip((SMALL, HUGE), datasets, strict=True):
        if not dataset.exists():
            _with_drop(bench, size)
    for command, *options in (["show"], ["log", "--limit", "20"], ["diff"]):
        small, huge = in_turns(*(partial(run, *SPEECH_ETL, command, each, *options) for each in datasets))
        ratio = huge.cpu_seconds / table.cpu(f"{command} on 40,000", small)
        table.target(f"{command} on 10 million and 1,000 versions / on 40,000: CPU", ratio, most=2)
    small, huge = _page_seconds(bench.output(), datasets)
    table.note("Airflow's page on 40,000", 1000 * small, "ms")
    table.target("Airflow's page on 10 million and 1,000 versions / on 40,000", huge / small, most=2)


def _page_seconds(home: Path, datasets: list[Path]) -> list[float]:
    """The Dataset tab's request, to a real API server: the quickest of 31, on the clock."""
    prepare(home)
    parse_seldom(home)
    for each in datasets:
        corpus = {"dag": {"id": each.name, "source": "nowhere", "dataset": str(each)}}
        (home / f"dags/{each.name}.yaml").write_text(json.dumps(corpus))
    command = [sys.executable, Path(__file__).parents[1] / "scripts/ui.py", home, "--port", str(servers.free_port())]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as ui:
        try:
            url, password = re.fullmatch(r"Open (\S+)/dags/.* password (\S+)\n", ui.stdout.readline()).groups()
            airflow = Airflow(url, password, None, None)
            servers.wait_for(lambda: {each.name for each in datasets} <= airflow.dag_ids(), "the DAGs", 180, pause=1)
            rounds = [[airflow.get(f"/speech-etl/dags/{each.name}") for each in datasets] for _ in range(31)]
        finally:
            ui.terminate()
    if not all("build 20" in answer.text for answers in rounds for answer in answers):
        sys.exit("The page lists no version.")
    return [min(answer.elapsed.total_seconds() for answer in each) for each in zip(*rounds, strict=True)]


def year(bench: Bench) -> None:
    """In this process, so that start-up hides nothing."""
    table, source, dataset = bench.table, speech.drops(bench.scratch / "year", 365, 20), bench.output()
    written, young = count_writes(), bench.output() / "dataset"
    for day in range(1, 359):
        if day == 27:
            shutil.copytree(dataset, young, copy_function=os.link)
        _cpu_of_day(source, dataset, day)
    # Days 27 to 33 are built again in the copy, in turns with the last seven, so that both meet the same machine.
    first, last, replayed = [], [], Counter()
    for day in range(7):
        before = written.copy()
        first.append(_cpu_of_day(source, young, 27 + day))
        replayed += written - before
        last.append(_cpu_of_day(source, dataset, 359 + day))
    written -= replayed
    named = sum(file.size for file in history.read_version(open_store(dataset)).files)
    table.note("year: the last version's data files", named / 1e6, "MB")
    table.note(
        "year: version files, copies and notes",
        sum(written[each] for each in ("versions", "copies", "notes")) / 1e6,
        "MB",
    )
    table.note("year: reports", written["reports"] / 1e6, "MB")
    table.note("year: scratch files and receipts", (written["work"] + written["receipts"]) / 1e6, "MB")
    data = sum(size for folder, size in written.items() if folder not in _NOT_DATA)
    table.target("year: data files written / the last version's", data / named, most=6)
    early = table.note("year: the median of days 27 to 33", statistics.median(first), "s of CPU")
    table.target("year: that of the last seven days / it", statistics.median(last) / early, most=1.5)
    expire(open_store(dataset), 5, timedelta(0))
    left = sum(
        path.stat().st_size for folder in ("versions", "copies", "notes") for path in dataset.glob(f"{folder}/*")
    )
    table.note("year: version files, copies and notes, after `expire`", left / 1e6, "MB")


def _cpu_of_day(source: str, dataset: Path, day: int) -> float:
    started = time.process_time()
    etl_lib.build(
        source,
        dataset,
        date=date.fromisoformat(speech.FIRST_DAY) + timedelta(day - 1),
        workers=1,
        settings={"checks.listen": False},
    )
    return time.process_time() - started


def backfill(bench: Bench) -> None:
    table, source, costs = bench.table, speech.drops(bench.scratch / "backfill", 20, 150), []
    days = [date.fromisoformat(speech.FIRST_DAY) + timedelta(number) for number in range(20)]
    for at_once in (1, 20):
        one = partial(_counted_build, source, bench.output(), "--date", cores=os.cpu_count())
        with ThreadPoolExecutor(at_once) as pool:
            timings = list(pool.map(one, days))
        cpu = table.note(f"20 dates, {at_once} at a time: CPU", sum(each.cpu_seconds for each in timings), "s")
        written = sum(_written(each).total() for each in timings) / 1e6
        costs.append((cpu, table.note(f"20 dates, {at_once} at a time: written", written, "MB")))
    for name, alone, together in zip(("CPU", "bytes written"), *costs, strict=True):
        table.target(f"20 dates at once / one by one: {name}", together / alone, most=1.5)
