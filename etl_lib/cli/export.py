"""Defines `speech-etl export`."""

from typing import Annotated, Literal

import typer

from etl_lib.cli.options import DatasetArgument, VersionOption
from etl_lib.cli.screen import say
from etl_lib.wording import plural


def export(
    dataset: DatasetArgument,
    folder: Annotated[str, typer.Argument(metavar="FOLDER", help="Where to write: a folder, or a gs:// or s3:// URI.")],
    layout: Annotated[
        Literal["nemo", "lhotse", "parquet", "tfrecord", "csv-npy"],
        typer.Option(
            "--as",
            help="Manifests for NeMo, Lhotse or Hugging Face datasets; shards with names to glob; "
            "or a CSV of tokens and one .npy an utterance.",
        ),
    ],
    version: VersionOption = None,
    split: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only this split; may be repeated.")] = None,
    partition: Annotated[
        list[str] | None, typer.Option(metavar="PATTERN", help="Only the partitions that match; may be repeated.")
    ] = None,
    where: Annotated[
        str | None, typer.Option(metavar="FILTER", help="Only the rows that meet an SQL condition.")
    ] = None,
) -> None:
    """Write a dataset, or some of it, out in a layout that existing training code reads."""
    from etl_lib.export import run
    from etl_lib.storage import absolute

    exported = run.export(dataset, folder, layout, version, split or None, partition or None, where)
    counts = ", ".join(f"{name}: {plural(count, 'record')}" for name, count in exported.counts.items())
    say(f"Exported version {exported.version} to {absolute(folder)} as {layout} ({counts}).")
    for note in exported.notes:
        say(note)
