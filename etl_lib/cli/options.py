"""Defines arguments that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

DatasetArgument = Annotated[
    str, typer.Argument(metavar="DATASET", help="The dataset: a folder, or a gs:// or s3:// URI.")
]
VersionOption = Annotated[int | None, typer.Option("--version", min=1, help="A version other than the current one.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
ConfigOption = Annotated[Path | None, typer.Option("--config", metavar="FILE", help="A YAML file of settings.")]
SetOption = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="One setting; may be repeated.")
]

KEEP = 5  # versions, for `expire` by default
