"""Defines arguments that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from etl_lib.settings import FunctionSettings

DatasetArgument = Annotated[
    str, typer.Argument(metavar="DATASET", help="The dataset: a folder, or a gs:// or s3:// URI.")
]
VersionOption = Annotated[int | None, typer.Option("--version", min=1, help="A version other than the current one.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
ConfigOption = Annotated[Path | None, typer.Option("--config", metavar="FILE", help="A YAML file of settings.")]
FunctionsOption = Annotated[
    Path | None, typer.Option("--config", metavar="FILE", help="The settings of your functions, if rows need them.")
]
SetOption = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="One setting; may be repeated.")
]

KEEP = 5  # versions, for `expire` by default


def given_functions(config: Path | None) -> "dict[str, FunctionSettings]":
    """Read the functions of a settings file, for a command that takes nothing else from it."""
    from etl_lib.building.runtime.request import of_functions
    from etl_lib.settings import read_overrides, resolve

    functions = resolve(of_functions(read_overrides(config))).functions
    return {name: function for name, function in functions.items() if function.call}
