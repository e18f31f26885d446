"""Compiling a function to an object file that needs nothing of Numba's or of Python's when it runs."""

import ctypes
from collections.abc import Iterator
from importlib import import_module
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.compiler_lock import global_compiler_lock

from etl_lib.audio.machine_code import ENTRY
from etl_lib.errors import UsageError

_BYTE, _INTEGER = ir.IntType(8), ir.IntType(64)
# What follows the header in NumPy's PyArrayObject, as its C API fixes it: the data, ndim, the shape and the strides.
_ARRAY = ir.LiteralStructType(
    [ir.ArrayType(_BYTE, object.__basicsize__), _BYTE.as_pointer(), ir.IntType(32), *[_INTEGER.as_pointer()] * 2]
)


def object_file(module: str, name: str, arguments: tuple) -> bytes:
    """Return code whose ENTRY takes the arguments, a tuple field by field. It returns -1 for an exception."""
    if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
        raise UsageError("speech-etl must compile its kernel, but NUMBA_DISABLE_JIT is set. Unset it.")
    function, kinds = getattr(import_module(module), name), tuple(map(_kind, arguments))
    with global_compiler_lock:
        compiled = function.get_compile_result(types.int64(*kinds))
        library = compiled.target_context.codegen().create_library(ENTRY)
        library.enable_object_caching()
        library.add_linking_library(compiled.library)
        library.add_ir_module(_entry(compiled, kinds))
        library.finalize()
        process = ctypes.CDLL(None)  # which has the C library
        outside = [callee.name for callee in library._final_module.functions if callee.is_declaration]
        if missing := [callee for callee in outside if not callee.startswith("llvm.") and not hasattr(process, callee)]:
            raise TypeError(f"{module}.{name} cannot run without Numba, since it calls {', '.join(missing)}.")
        return library.serialize_using_object_code()[2][0]


def _kind(argument: Any) -> Any:
    kind = numba.typeof(argument)
    return kind.copy(readonly=False) if isinstance(kind, types.Array) else kind


def _entry(compiled: Any, kinds: tuple) -> ir.Module:
    context = compiled.target_context
    module = context.create_module(ENTRY)
    fields = [field for kind in kinds for field in getattr(kind, "types", [kind])]
    parameters = [
        _ARRAY.as_pointer() if isinstance(kind, types.Array) else context.get_argument_type(kind) for kind in fields
    ]
    entry = ir.Function(module, ir.FunctionType(_INTEGER, parameters), ENTRY)
    builder, given = ir.IRBuilder(entry.append_basic_block()), iter(entry.args)
    values = [_value(context, builder, kind, given) for kind in kinds]
    callee = context.declare_function(module, compiled.fndesc)
    status, result = context.call_conv.call_function(builder, callee, types.int64, kinds, values)
    builder.ret(builder.select(status.is_ok, result, _INTEGER(-1)))
    return module


def _value(context: Any, builder: Any, kind: Any, given: Iterator[Any]) -> Any:
    """Make Numba's form of one argument from the entry's next parameters."""
    if fields := getattr(kind, "types", None):  # of a tuple
        return context.make_tuple(builder, kind, [_value(context, builder, field, given) for field in fields])
    if not isinstance(kind, types.Array):
        return context.data_model_manager[kind].from_argument(builder, next(given))
    source, array = builder.load(next(given)), context.make_array(kind)(context, builder)
    data, shape, strides = (builder.extract_value(source, field) for field in (1, 3, 4))
    context.populate_array(
        array,
        data=builder.bitcast(data, array.data.type),
        shape=[builder.load(cgutils.gep(builder, shape, axis)) for axis in range(kind.ndim)],
        strides=[builder.load(cgutils.gep(builder, strides, axis)) for axis in range(kind.ndim)],
        itemsize=context.get_abi_sizeof(context.get_data_type(kind.dtype)),
        meminfo=None,
    )
    return array._getvalue()
