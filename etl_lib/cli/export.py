"""`speech-etl export`."""

from typing import Annotated, Literal

import typer

from etl_lib.cli.options import DatasetArgument, VersionOption
from etl_lib.cli.screen import say
from etl_lib.wording import plural


def export(
    dataset: DatasetArgument,
    folder: Annotated[str, typer.Argument(metavar="FOLDER", help="Where to write: a folder or a gs:// URI.")],
    layout: Annotated[
        Literal["tfrecord", "csv-npy"],
        typer.Option("--as", help="Shards with names to glob, or a CSV of tokens and one .npy an utterance."),
    ],
    version: VersionOption = None,
) -> None:
    """Write a dataset out in a layout that existing training code reads."""
    from etl_lib.storage import absolute
    from etl_lib.toolkit import export as layouts

    exported = layouts.export(dataset, folder, layout, version)
    counts = ", ".join(f"{name}: {plural(split.records, 'record')}" for name, split in exported.splits.items())
    say(f"Exported version {exported.number} to {absolute(folder)} as {layout} ({counts}).")
    if layout == "csv-npy" and exported.settings.features.deltas:
        say("The arrays hold the static coefficients, without the dataset's deltas.")
