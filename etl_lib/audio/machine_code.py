"""Compiled functions that a process can call without importing Numba, which takes longer than a small build's work.

Numba compiles such a function once, to an object file. Later processes hand that file to LLVM's loader.
"""

import ctypes
import os
import sys
import threading
from collections.abc import Callable, Iterable
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from etl_lib.code_cache import cached
from etl_lib.errors import UsageError

ENTRY = "speech_etl_entry"
_SCALARS: dict[Any, Any] = {bool: ctypes.c_bool, int: ctypes.c_int64}

_IDLE_VARIABLES = ("NUMBA_CACHE_DIR", "NUMBA_NUM_THREADS")  # any other of Numba's may change the code

_loading = threading.RLock()
# A child that was forked in the middle of a load would wait for ever for this lock, or for LLVM's.
os.register_at_fork(before=_loading.acquire, after_in_parent=_loading.release, after_in_child=_loading.release)


class MachineCode:
    """This calls a function that is marked `stage`, with the GIL released. Its module is imported only to compile it.

    The function allocates nothing and returns an integer. Its arguments are integers, booleans, arrays in C's order,
    and named tuples of those. Like Numba, this compiles it again for arguments of other types.
    """

    def __init__(self, module: str, name: str) -> None:
        self._module, self._name, self._sources = module, name, source_digest(module)
        self._entries: dict[tuple, Callable[..., int]] = {}

    def __call__(self, *arguments: Any) -> int:
        values = _flattened(arguments)
        kinds = tuple(
            [
                (value.dtype, value.ndim, value.flags.c_contiguous) if type(value) is np.ndarray else type(value)
                for value in values
            ]
        )
        if not (entry := self._entries.get(kinds)):
            with _loading:
                entry = self._entries[kinds] = self._entries.get(kinds) or self._load(arguments, kinds)
        if (result := entry(*values)) < 0:
            raise RuntimeError(f"The compiled function {self._module}.{self._name} failed.")
        return result

    def _load(self, arguments: tuple, kinds: tuple) -> Callable[..., int]:
        if others := [kind for kind in kinds if not (kind[-1] if isinstance(kind, tuple) else kind in _SCALARS)]:
            raise TypeError(f"{self._name} takes integers, booleans and arrays in C's order, and not {others[0]}.")
        from llvmlite import binding

        def generate() -> bytes:
            from etl_lib.audio.object_file import object_file

            code = object_file(self._module, self._name, arguments)
            if source_digest.__wrapped__(self._module) != self._sources:  # the code may not fit its caller
                raise UsageError("The files of speech-etl have changed since this program started. Start it again.")
            return code

        chosen = {key: value for key, value in os.environ.items() if key.startswith("NUMBA_")}
        settings = sorted(setting for setting in chosen.items() if setting[0] not in _IDLE_VARIABLES)
        processor = binding.get_process_triple(), binding.get_host_cpu_name(), _processor_features(binding)
        name = repr((self._module, self._name, kinds, processor, settings))
        inputs = repr((self._sources, _versions())).encode()
        prototype = ctypes.CFUNCTYPE(ctypes.c_int64, *(_SCALARS.get(kind, ctypes.py_object) for kind in kinds))
        return prototype(_link(binding, cached(name, inputs, generate)))


def _flattened(arguments: Iterable[Any]) -> list[Any]:
    """Put each tuple's fields in its place."""
    values = list[Any]()
    for argument in arguments:
        values += argument if isinstance(argument, tuple) else (argument,)
    return values


@cache
def source_digest(module: str) -> str:
    """Hash all that a module's compiled code may hold: this package, and the package of etl_lib that it is in."""
    folders = Path(__file__).parent, _folder_of(".".join(module.split(".")[:2]))
    paths = {path for folder in folders for path in folder.rglob("*.py")}
    return xxhash.xxh3_64_hexdigest(b"\0".join(path.read_bytes() for path in sorted(paths)))


def _versions() -> tuple:
    import llvmlite

    return sys.version, np.__version__, llvmlite.__version__, (_folder_of("numba") / "_version.py").read_bytes()


def _folder_of(package: str) -> Path:
    """Find a package without importing it."""
    if not (spec := find_spec(package)) or not spec.origin:
        raise ModuleNotFoundError(f"No module named {package!r}", name=package)
    return Path(spec.origin).parent


def _processor_features(binding: Any) -> str | None:
    try:
        return binding.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot tell them on every system, and Numba then goes by the processor's name
        return None


def _link(binding: Any, code: bytes) -> int:
    """Load an object file as Numba loads its own, for the rest of the process's life. Return its entry's address."""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(jit=True)
    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), machine)
    engine.add_object_file(binding.ObjectFileRef.from_data(code))
    engine.finalize_object()
    address = engine.get_function_address(ENTRY)
    engine.detach()
    return address
