"""Compare the built-in model's WER after a full shuffle with that after an order by windows.

    python -m benchmarks.orders [--seeds 0 1 2 3 4] [--windows 64x64 8x512 1x1024] [--epochs 30] [--jobs N]

The dataset is of unlike drops, in small shards: a partition for each speaker of the spoken digits, and one for AN4.
It would fit in one of the loader's windows, which are 64 runs of 4096 KB, so here they are made small: 8x512 is 8 runs
of 512 KB. The last order takes a shard's worth at a time, to show whether bad mixing would be seen at all.
"""

import argparse
import csv
import os
import tempfile
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import mean, stdev

from scipy import stats

import etl_lib
from benchmarks.speech import data_folder
from etl_lib.catalog.history import open_version
from etl_lib.loader import window
from etl_lib.settings import TrainSettings
from etl_lib.storage import open_store
from etl_lib.training.model import backend, models

SHARD_MB, FULL = 1, "full shuffle"

Figures = dict[str, float]


def build(folder: Path) -> str:
    dataset, digits, settings = (
        str(folder / "dataset"),
        data_folder() / "digits",
        {"shards.size_mb": SHARD_MB, "checks.listen": False},
    )
    etl_lib.build(str(data_folder() / "an4"), dataset, partition="an4", settings=settings)
    with open(digits / "metadata.csv", newline="") as file:
        rows = [row | {"file_name": str(digits / row["file_name"])} for row in csv.DictReader(file)]
    for speaker in sorted({row["speaker"] for row in rows}):
        with open(source := folder / f"{speaker}.csv", "w", newline="") as file:
            writer = csv.DictWriter(file, list(rows[0]))
            writer.writeheader()
            writer.writerows(row for row in rows if row["speaker"] == speaker)
        etl_lib.build(str(source), dataset, partition=speaker)
    return dataset


def train(dataset: str, order: str, seed: int, epochs: int) -> Figures:
    """In a process of its own, since it changes the loader's sizes and the trainer's choice of order."""
    backend.load_keras()
    from etl_lib.training.model import trainer

    if order != FULL:
        window.RUN_BYTES, window.WINDOW_BYTES = sizes_of(order)
        trainer.is_streamed = lambda store, version: True
    store, output = open_store(dataset), open_store(f"{dataset}-{order}-{seed}")
    trainer.train_model(store, open_version(store), output, TrainSettings(seed=seed, epochs=epochs))
    metrics = models.read_metrics(output)
    figures = {f"{split} {rate}": 100 * metrics[split][rate] for split in metrics for rate in ("wer", "greedy_wer")}
    figures["speakers a batch"] = speakers_a_batch(dataset, order, seed)
    print(f"{order}, seed {seed}:", ", ".join(f"{name} {n:.2f}" for name, n in figures.items()), flush=True)
    return figures


def speakers_a_batch(dataset: str, order: str, seed: int) -> float:
    """How well an epoch is mixed, in batches of one size for every order."""
    shuffle = True if order == FULL else "window"
    batches = etl_lib.open_dataset(dataset).batches(
        "train", seed=seed, shuffle=shuffle, batch_frames=1500, max_shapes=5, columns=["speaker"]
    )
    return mean(len(set(batch.columns["speaker"]) - {""}) for batch in batches)


def sizes_of(order: str) -> tuple[int, int]:
    """The bytes of a run and of a window."""
    runs, kilobytes = map(int, order.split("x"))
    return kilobytes * 1024, runs * kilobytes * 1024


def describe(dataset: str, orders: Sequence[str]) -> None:
    version = open_version(open_store(dataset))
    sizes = [shard.size for shard in version.splits["train"].shards]
    print(
        f"{len(version.partitions)} partitions, {version.splits['train'].seconds / 60:.0f} minutes to train on, "
        f"{sum(sizes) / 2**20:.0f} MB in {len(sizes)} shards. The share of it in a window:",
        ", ".join(f"{order} {sizes_of(order)[1] / sum(sizes):.1%}" for order in orders),
        flush=True,
    )


def compare(ours: Sequence[float], full: Sequence[float]) -> str:
    """Welch's interval: a seed fixes the first weights, but the orders then have nothing in common."""
    low, high = stats.ttest_ind(ours, full, equal_var=False).confidence_interval()
    return f"{mean(ours) - mean(full):+.2f} to a full shuffle, 95% interval {low:+.2f} to {high:+.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2, 3, 4])
    parser.add_argument("--windows", nargs="+", default=["64x64", "8x512", "1x1024"], metavar="RUNSxKB")
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--jobs", type=int, default=1, help="how many trainings run at once")
    arguments = parser.parse_args()
    if len(set(arguments.seeds)) < 2:
        parser.error("a spread needs two seeds or more")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # so that jobs can share a GPU
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(arguments.jobs, get_context("spawn"), max_tasks_per_child=1) as pool,
    ):
        describe(dataset := build(Path(folder)), arguments.windows)
        jobs = {
            order: [pool.submit(train, dataset, order, seed, arguments.epochs) for seed in arguments.seeds]
            for order in (FULL, *arguments.windows)
        }
        results = {order: [job.result() for job in each] for order, each in jobs.items()}
    for name in results[FULL][0]:
        print(f"\n{name}: mean and standard deviation")
        values = {order: [figures[name] for figures in each] for order, each in results.items()}
        for order, each in values.items():
            difference = "" if order == FULL else f"; {compare(each, values[FULL])}"
            print(f"  {order}: {mean(each):.2f} ± {stdev(each):.2f}{difference}")


if __name__ == "__main__":
    main()
