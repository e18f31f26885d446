"""Finding and loading the code that `functions.NAME.call` names. Nothing else imports the user's code."""

import importlib
import importlib.util
import json
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

import xxhash

from etl_lib.errors import UsageError
from etl_lib.settings import FunctionSettings

_loaded: dict[str, bytes] = {}  # by module, the source that it had when it was imported


def revision_of(name: str, function: FunctionSettings) -> str:
    """Digest what the results depend on, beside the inputs. Moving the function's file changes nothing."""
    place, attribute = _split(function)
    if not (revision := function.revision):
        source = _source(name, place)
        if not any(sign.encode() in source for sign in (attribute, "import *", "__getattr__")):
            raise _absent(name, place, attribute)  # now, and not once the functions before it have run
        revision = xxhash.xxh3_128_hexdigest(source)
    return xxhash.xxh3_64_hexdigest(json.dumps([revision, attribute, function.options], sort_keys=True).encode())


def load(name: str, function: FunctionSettings) -> Any:
    """Import the function or class. What its module raises passes through."""
    place, attribute = _split(function)
    module = _from_file(name, place) if place.endswith(".py") else _imported(place)
    if not callable(found := getattr(module, attribute, None)):
        raise _absent(name, place, attribute)
    return found


def _absent(name: str, place: str, attribute: str) -> UsageError:
    return UsageError(f"functions.{name}.call: {place} has no function or class named {attribute}.")


def _split(function: FunctionSettings) -> tuple[str, str]:
    place, _, attribute = (function.call or "").rpartition(":")
    return place, attribute


def _source(name: str, place: str) -> bytes:
    try:
        path = place if place.endswith(".py") else getattr(importlib.util.find_spec(place), "origin", None)
        return Path(path or "").read_bytes()
    except (ImportError, OSError, ValueError):
        remedy = (
            "Correct the path" if place.endswith(".py") else "Install it, or name its file, as in measures.py:level"
        )
        raise UsageError(
            f"functions.{name}.call: the source of {place} cannot be read. {remedy}. If only the function's own "
            f"worker has it, set functions.{name}.revision."
        ) from None


def _from_file(name: str, path: str) -> ModuleType:
    """Run the source as it is now. Python's cache of compiled files can miss an edit within the same second."""
    source, key = _source(name, path), f"speech_etl_function_{xxhash.xxh32_hexdigest(path.encode())}"
    if _loaded.get(key) != source:
        if (folder := str(Path(path).parent)) not in sys.path:
            sys.path.append(folder)  # so that it can import the files beside it
        sys.modules[key] = module = ModuleType(key)
        module.__file__ = path
        exec(compile(source, path, "exec"), module.__dict__)
        _loaded[key] = source
    return sys.modules[key]


def _imported(place: str) -> ModuleType:
    """In a notebook the module may have been edited since an earlier build imported it."""
    module = importlib.import_module(place)
    source = Path(path).read_bytes() if (path := getattr(module, "__file__", None)) else b""
    if _loaded.setdefault(place, source) != source:
        exec(compile(source, str(module.__file__), "exec"), module.__dict__)
        _loaded[place] = source
    return module
