"""Reading settings from `--set` and `--config`, and laying them over a version's."""

import difflib
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any, get_args, get_origin

import yaml
from pydantic import BaseModel, Field, ValidationError

from etl_lib.errors import UsageError
from etl_lib.settings.base import Section
from etl_lib.settings.dag import DagSettings
from etl_lib.settings.dataset import DatasetSettings
from etl_lib.settings.functions import Functions
from etl_lib.settings.source import SourceSettings
from etl_lib.settings.train import TrainSettings

MAX_FILE_BYTES = 16 * 2**20
MAX_ALIASED = 2_000_000  # characters that a file's aliases may stand for, in all
MAX_DEPTH = 50

_NAMED = ("functions", "rules")  # these sections hold one for each name that the user chooses
_OPTIONS = re.compile(r"(?:^|\.)options(?:$|\.)")


class Settings(DatasetSettings):
    source: SourceSettings = SourceSettings()
    functions: Functions = Field({})
    train: TrainSettings = TrainSettings()
    dag: DagSettings | None = None

    @property
    def stored(self) -> DatasetSettings:
        """Return the settings that a version keeps for the whole dataset."""
        return DatasetSettings(**{name: getattr(self, name) for name in DatasetSettings.model_fields})


class Override(BaseModel, frozen=True):
    """This is one setting as the user gave it. `origin` is the file or flag that an error blames."""

    key: str
    value: Any
    origin: str
    file: str | None = None  # the name of the settings file that has it


def _keys(section: type[Section], prefix: str = "") -> Iterator[str]:
    for name, field in section.model_fields.items():
        types = () if get_origin(field.annotation) is tuple else (field.annotation, *get_args(field.annotation))
        inner = next((kind for kind in types if isinstance(kind, type) and issubclass(kind, Section)), None)
        path = f"{prefix}{name}.NAME." if prefix + name in _NAMED else f"{prefix}{name}."
        yield from _keys(inner, path) if inner else [prefix + name]


KEYS = tuple(key for key in _keys(Settings) if key not in ("exclude.by_command", "exclude.given_by"))


def read_overrides(config: str | PathLike[str] | None = None, assignments: Iterable[str] = ()) -> list[Override]:
    """Return a YAML file's settings, followed by `KEY=VALUE` texts. Later ones win."""
    in_file = from_mapping(_read_file(Path(config)), str(config)) if config else []
    overrides = [_of_file(override, Path(override.origin)) for override in in_file]
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise UsageError(f"--set {assignment}: write KEY=VALUE, such as features.dim=13.")
        if _OPTIONS.search(key):
            value = _parse(f"options: {text}", f"--set {key}")["options"]
        else:
            value = _parse(text, f"--set {key}") if text.startswith(("[", "{")) else text
        overrides += from_mapping({key.strip(): value}, "--set")
    return overrides


def _of_file(override: Override, path: Path) -> Override:
    """Note the file. A function's own file is sought beside it, since a task's working folder is arbitrary."""
    value = override.value
    if _general(override.key) == "functions.NAME.call" and isinstance(value, str) and ".py:" in value:
        value = str(path.parent / os.path.expanduser(value))
    return override.model_copy(update={"file": path.name, "value": value})


def _general(key: str) -> str:
    """Return the key as KEYS has it, without the names that the user chose."""
    section, _, rest = key.partition(".")
    if section not in _NAMED or not rest:
        return key
    return ".".join([section, "NAME", *rest.split(".")[1:]][: 3 if _OPTIONS.search(rest) else None])


def from_mapping(values: Mapping[str, Any], origin: str, prefix: str = "") -> list[Override]:
    """Make overrides from a mapping whose keys are nested, dotted or both."""
    overrides = []
    for name, value in values.items():
        key = f"{prefix}{name}"
        inside = [known for known in KEYS if known.startswith(f"{_general(key)}.")]
        if _general(key) in KEYS:
            if re.search(r"(?<!\\)\\ud[89a-f]", repr(value)):
                raise UsageError(f"{origin}: the value of {key} is not UTF-8 text.")
            overrides.append(Override(key=key, value=value, origin=origin))
        elif isinstance(value, Mapping) and (inside or not prefix):
            overrides += from_mapping(value, origin, f"{key}.")
        elif not inside:
            raise UsageError(f"{origin}: there is no setting {key}. Did you mean {_nearest(_general(key))}?")
        elif value:  # a section whose lines are all commented out is empty, and fine
            raise UsageError(f"{origin}: {key} is a section, not a value. Set one of {', '.join(inside)}.")
    return overrides


def resolve(
    overrides: Sequence[Override], dataset: DatasetSettings | None = None, source: SourceSettings | None = None
) -> Settings:
    """Take each setting from `overrides`, else from a version's `dataset` and `source` settings, else its default."""
    tree = (dataset.model_dump() if dataset else {}) | ({"source": source.model_dump()} if source else {})
    for override in overrides:
        *sections, name = override.key.split(".")
        branch = tree
        for section in sections:
            branch = branch.setdefault(section, {})
        branch[name] = deepcopy(override.value) if _OPTIONS.search(override.key) else override.value
    try:
        settings = Settings.model_validate(tree)
    except ValidationError as error:
        raise UsageError("\n".join(_explain(problem, overrides) for problem in error.errors())) from None
    # A stored false may be only the default, but one that is given now asks for what cannot be.
    origins = [override.origin for override in overrides if override.key == "shards.audio"]
    if origins and settings.shards.has_audio and not settings.shards.audio:
        raise UsageError(
            f"{origins[-1]}: shards.audio is false, but with shards.features false the records must hold their audio. "
            "Set shards.features=true as well, or leave shards.audio out."
        )
    return settings


def _explain(problem: Mapping[str, Any], overrides: Sequence[Override]) -> str:
    key = ".".join(map(str, problem["loc"]))
    reason = problem["msg"].removeprefix("Value error, ").rstrip(".")
    reason = "it is missing" if problem["type"] == "missing" and key.startswith(_NAMED) else reason
    for override in reversed(overrides):
        if f"{key}.".startswith(f"{override.key}."):
            return f"{override.origin}: {override.key} cannot be {override.value!r:.80}: {reason}."
    section = key.partition(".")[0]
    origins = dict.fromkeys(override.origin for override in overrides if override.key.startswith(f"{section}."))
    return f"{' and '.join(origins)}: {key}: {reason}."


def _nearest(key: str) -> str:
    same_name = [known for known in KEYS if known.rpartition(".")[2] == key.rpartition(".")[2]]
    return difflib.get_close_matches(key.lower(), same_name or KEYS, n=1, cutoff=0)[0]


def _read_file(path: Path) -> Mapping[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}.") from None
    if len(content) > MAX_FILE_BYTES:
        raise UsageError(f"{path}: a settings file may hold at most {MAX_FILE_BYTES // 2**20} MB.")
    values = _parse(content, str(path)) or {}
    if not isinstance(values, Mapping):
        raise UsageError(f"{path}: expected settings such as 'features.dim: 13', with a space after each colon.")
    return values


class _TextLoader(yaml.BaseLoader):
    """This leaves every value as text, and refuses a repeated key, of which YAML would silently keep the last.

    It also bounds what aliases stand for: ten lines of aliases of aliases can make a billion values.
    """

    def __init__(self, content: str | bytes) -> None:
        super().__init__(content)
        self._extents: dict[yaml.Node, tuple[int, int]] = {}  # each node's characters and depth, were it written out
        self._aliased = 0

    def compose_node(self, parent: yaml.Node | None, index: Any) -> Any:
        event = self.peek_event()
        mark: Any = event.start_mark
        node = super().compose_node(parent, index)
        if not isinstance(event, yaml.AliasEvent):
            self._measure(node)
        elif node not in self._extents:
            raise yaml.MarkedYAMLError(problem=f"*{event.anchor} is used inside itself", problem_mark=mark)
        else:
            self._aliased += self._extents[node][0]
            if self._aliased > MAX_ALIASED:
                problem = f"its aliases may stand for at most {MAX_ALIASED:,} characters. Use fewer, and nest none"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=mark)
        return node

    def _measure(self, node: Any) -> None:
        if isinstance(node, yaml.ScalarNode):
            self._extents[node] = len(node.value) + 2, 0
            return
        children = chain.from_iterable(node.value) if isinstance(node, yaml.MappingNode) else node.value
        extents = [self._extents[child] for child in children]
        depth = 1 + max((depth for _, depth in extents), default=0)
        if depth > MAX_DEPTH:
            raise yaml.MarkedYAMLError(problem="it is nested too deeply", problem_mark=node.start_mark)
        self._extents[node] = 2 + sum(size for size, _ in extents), depth

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        mapping = super().construct_mapping(node, deep)
        return mapping | {key.value: _typed(value) for key, value in node.value if _is_options(key)}


def _is_options(key: yaml.Node) -> bool:
    return isinstance(key.value, str) and bool(_OPTIONS.search(key.value))


def _typed(node: yaml.Node) -> Any:
    """Read a function's options, which have no field to give them a type. Only JSON's spellings are not text."""
    if isinstance(node, yaml.MappingNode):
        return {str(key.value): _typed(value) for key, value in node.value}
    if isinstance(node, yaml.SequenceNode):
        return list(map(_typed, node.value))
    text, is_quoted = node.value, getattr(node, "style", None)
    if not is_quoted and re.fullmatch(r"-?(0|[1-9]\d{0,30})(\.\d+)?([eE][-+]?\d+)?|(?i:true|false|null)", text):
        return json.loads(text.lower())
    return text


def _parse(content: str | bytes, origin: str) -> Any:
    try:
        return yaml.load(content, _TextLoader)
    except yaml.MarkedYAMLError as error:
        line = f" line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UsageError(f"{origin}{line}: not valid YAML: {error.problem}.") from None
    except yaml.YAMLError:
        raise UsageError(f"{origin}: not UTF-8 text. Save it as UTF-8.") from None
    except RecursionError:
        raise UsageError(f"{origin}: not valid YAML: it is nested too deeply.") from None
