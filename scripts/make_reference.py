"""Write the manual's tables of settings, commands, rejects, failures and warnings, from the code that defines them.

A page marks the place of a table with `<!-- generated: NAME -->` and `<!-- end -->`. The descriptions are the strings
under the fields and the enums' members. Python discards those, so they are read from the source here.
"""

import ast
import inspect
import re
from collections.abc import Iterable, Sequence
from enum import StrEnum
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic.fields import FieldInfo
from typer.main import get_command

from etl_lib.cli import app
from etl_lib.schema.findings import FailureName, WarningName
from etl_lib.schema.rejects import STOPPING, Reason
from etl_lib.settings import KEYS, Settings
from etl_lib.settings.base import Section

REFERENCE = Path(__file__).parents[1] / "docs" / "reference"
_PLACE = re.compile(r"(<!-- generated: (.+?) -->\n).*?(<!-- end -->)", re.DOTALL)


@cache
def _descriptions(owner: type) -> dict[str, str]:
    found = {}
    for statement, below in pairwise(ast.parse(inspect.getsource(owner)).body[0].body):
        match statement, below:
            case (ast.AnnAssign(ast.Name(name)) | ast.Assign([ast.Name(name)]), ast.Expr(ast.Constant(str(text)))):
                found[name] = inspect.cleandoc(text)
    return found


def description(owner: type, name: str) -> str:
    if name not in _descriptions(owner):
        raise ValueError(f"{owner.__name__}.{name} has no description. Write one in a string on the line below it.")
    return _descriptions(owner)[name]


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(cells: Sequence[str]) -> str:
        return "| " + " | ".join(" ".join(cell.split()) for cell in cells) + " |"

    return "\n".join([line(header), "|" + "---|" * len(header), *map(line, rows)])


def _as_typed(value: Any) -> str:
    """Spell a default as a user would type it."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_as_typed(item)}" for key, item in value.items()) + "}"
    if isinstance(value, tuple):
        return ",".join(value)
    return str(value).lower() if isinstance(value, bool) else str(value)


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    return "" if field.default in (None, (), {}) else f"`{_as_typed(field.default)}`"


def _setting(key: str) -> tuple[str, str, str]:
    *sections, name = key.replace(".NAME", "").split(".")
    owner: type[Section] = Settings
    for section in sections:
        annotation = owner.model_fields[section].annotation
        kinds = (annotation, *get_args(annotation))
        owner = next(kind for kind in kinds if isinstance(kind, type) and issubclass(kind, Section))
    return f"`{key}`", _default(owner.model_fields[name]), description(owner, name)


def settings(section: str) -> str:
    return _table(("Setting", "Default", "Meaning"), (_setting(key) for key in KEYS if key.startswith(f"{section}.")))


def _checks(heading: str, members: Iterable[StrEnum]) -> str:
    rows = []
    for member in members:
        cause, _, remedy = description(type(member), member.name).partition("\n\n")
        if not remedy:
            raise ValueError(f"The description of {member} needs a second paragraph, which says what to do.")
        rows.append((f"`{member}`", cause, remedy))
    return _table((heading, "Cause", "What to do"), rows)


def _spelling(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        return parameter.metavar or parameter.name.upper()
    if parameter.is_flag:
        return parameter.opts[0]
    is_number = parameter.min is not None
    return f"{parameter.opts[0]} {parameter.metavar or ('N' if is_number else parameter.name.upper())}"


def _parameter(command: str, parameter: Any) -> tuple[str, str]:
    if not parameter.help:
        raise ValueError(f"{_spelling(parameter)} of {command} has no description. Give it a `help`.")
    meaning = parameter.help
    if get_origin(kind := parameter.type_descriptor.annotation) is Literal:
        meaning += f" The choices are {', '.join(f'`{choice}`' for choice in get_args(kind))}."
    if parameter.default:
        meaning += f" The default is `{parameter.default}`."
    return f"`{_spelling(parameter)}`", meaning


def _command(name: str, command: Any) -> str:
    if not command.help:
        raise ValueError(f"The command {name} has no description. Give it a docstring.")
    usage = (
        _spelling(parameter) if parameter.required else f"[{_spelling(parameter)}]"
        for parameter in command.params
        if parameter.required or parameter.param_type_name == "argument"
    )
    table = _table(("Argument", "Meaning"), (_parameter(name, parameter) for parameter in command.params))
    return f"### `{name}`\n\n```text\nspeech-etl {name} {' '.join(usage)}\n```\n\n{command.help}\n\n{table}"


def commands() -> str:
    """List the commands in the groups that `--help` shows."""
    groups: dict[str, list[str]] = {}
    for name, command in get_command(app).commands.items():
        groups.setdefault(command.rich_help_panel, []).append(_command(name, command))
    return "\n\n".join("\n\n".join([f"## {group}", *texts]) for group, texts in groups.items())


def _generated(name: str) -> str:
    match name.split():
        case ["settings", section]:
            return settings(section)
        case ["commands"]:
            return commands()
        case ["rejects"]:
            return _checks("Reason", (reason for reason in Reason if reason not in STOPPING))
        case ["failures"]:
            return _checks("Failure", (*FailureName, *STOPPING))
        case ["warnings"]:
            return _checks("Warning", WarningName)
    raise ValueError(f"There is no table {name}.")


def refreshed(page: str) -> str:
    """Return a page's text, with each of its tables as the code now defines it."""
    return _PLACE.sub(lambda place: f"{place[1]}\n{_generated(place[2])}\n\n{place[3]}", page)


if __name__ == "__main__":
    for path in REFERENCE.glob("*.md"):
        path.write_text(refreshed(path.read_text("utf-8")), "utf-8")
