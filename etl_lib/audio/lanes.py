"""A Numba type for LANES float32 values side by side, with + - * / on all of them at once.

It is LLVM's own vector type, which each target maps to its registers: one on AVX-512 and AVX2, two on Arm. Code
written with it is vectorised by construction, where a plain loop depends on what the optimiser can prove.
Nothing here checks bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, models, overload, register_model

from etl_lib.audio.machine_code import source_digest

# Without AVX-512, 16 lanes would need more registers than there are, and all of a 32 KB L1 cache. Cached code is
# kept by these same features, so code for one number of lanes is never loaded for another.
_CHOSEN = numba.config.CPU_FEATURES  # type: ignore[attr-defined]  # NUMBA_CPU_FEATURES, or None
LANES = 16 if "+avx512f" in (get_host_cpu_features() if _CHOSEN is None else _CHOSEN).split(",") else 8
CACHE_LINE = 64  # bytes

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTEGERS = ir.VectorType(ir.IntType(32), LANES)
_ARITHMETIC: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract"}}
_INNER: dict[str, Any] = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}

Function = Callable[..., Any]
Lanes = Any  # for annotations: the type exists only in compiled code


def compiled(function: Function) -> Any:
    """Compile at the first call, release the GIL, and keep the code on disk if any cache folder is writable.

    Numba notices a change only in the function's own file, though the code on disk also holds all that it calls. It
    names that code after the function, so the name is given a digest of every source file that it may call.
    """
    function.__qualname__ += f"_{source_digest(function.__module__)}"
    try:
        return numba.njit(cache=True, nogil=True, **_ARITHMETIC)(function)
    except RuntimeError:
        return numba.njit(nogil=True, **_ARITHMETIC)(function)


def stage(function: Function) -> Any:
    """Compile a function that only compiled code or a `MachineCode` calls, and that allocates nothing.

    It counts no references to its arrays, which would take two atomic operations for each array in each call. Its code
    is cached as part of its caller's.
    """
    return numba.njit(**_INNER, **_ARITHMETIC)(function)


def inlined(function: Function) -> Any:
    """Compile as `stage` does, and inline: it is for small functions whose values should stay in registers."""
    return numba.njit(forceinline=True, error_model="numpy", **_INNER)(function)


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__("lanes")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _FLOATS)


_lanes = _Lanes()


def _operation(result: Any, *parameters: Any) -> Callable[[Callable[..., Any]], Any]:
    """Turn a function that emits LLVM instructions into one that compiled code can call. Arrays arrive as pointers."""

    def define(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            values = []
            for place, (given, wanted) in enumerate(zip(signature.args[0], parameters, strict=True)):
                value = context.cast(builder, builder.extract_value(arguments[0], place), given, wanted)
                values.append(context.make_array(wanted)(context, builder, value).data if wanted is _array else value)
            value = emit(builder, *values)
            return context.get_dummy_value() if value is None else value

        return intrinsic(lambda typing, *arguments: (result(types.StarArgTuple.from_types(arguments)), generate))

    return define


_array = types.float32[::1]


def _address(builder: Any, array: Any, offset: Any) -> Any:
    return builder.bitcast(builder.gep(array, [offset]), _FLOATS.as_pointer())


@_operation(_lanes, _array, types.int64)
def get(builder: Any, array: Any, row: Any) -> Any:
    """Load row `row` of a flat array that holds LANES values a row."""
    return builder.load(_address(builder, array, builder.mul(row, row.type(LANES))), align=4)


@_operation(types.none, _array, types.int64, _lanes)
def put(builder: Any, array: Any, row: Any, value: Any) -> None:
    builder.store(value, _address(builder, array, builder.mul(row, row.type(LANES))), align=4)


def _broadcast(builder: Any, value: Any) -> Any:
    first = builder.insert_element(_FLOATS(ir.Undefined), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _INTEGERS([0] * LANES))


@_operation(_lanes, types.float32)
def every(builder: Any, value: Any) -> Any:
    """Put one number in every lane."""
    return _broadcast(builder, value)


@_operation(_lanes, _array, types.int64)
def look_up(builder: Any, array: Any, at: Any) -> Any:
    """Return `every(array[at])`, without the test for a negative index, which would cost more than the load."""
    return _broadcast(builder, builder.load(builder.gep(array, [at])))


@_operation(types.none, types.int64)
def prefetch(builder: Any, address: Any) -> None:
    """Ask for a cache line, and go on without waiting for it."""
    pointer, flag = ir.IntType(8).as_pointer(), ir.IntType(32)
    kind = ir.FunctionType(ir.VoidType(), [pointer, flag, flag, flag])
    to_read, into_l2, as_data = flag(0), flag(2), flag(1)
    function = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind)
    builder.call(function, [builder.inttoptr(address, pointer), to_read, into_l2, as_data])


@_operation(_lanes, _lanes, _lanes)
def least(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", left, right), left, right)


@_operation(_lanes, _lanes, _lanes)
def most(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


@_operation(_lanes, _lanes, _lanes)
def unless_zero(builder: Any, value: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered("==", value, _FLOATS([0.0] * LANES)), otherwise, value)


def _offset_bits(builder: Any, value: Any) -> tuple[Any, Any]:
    """Return a float's bits, and its exponent as counted from the square root of 1/2."""
    bits = builder.bitcast(value, _INTEGERS)
    return bits, builder.ashr(builder.sub(bits, _INTEGERS([0x3F3504F3] * LANES)), _INTEGERS([23] * LANES))


@_operation(_lanes, _lanes)
def exponent(builder: Any, value: Any) -> Any:
    """Return the e of value = m * 2**e, where m lies between the square roots of 1/2 and 2."""
    return builder.sitofp(_offset_bits(builder, value)[1], _FLOATS)


@_operation(_lanes, _lanes)
def mantissa(builder: Any, value: Any) -> Any:
    """Return the m that goes with `exponent`."""
    bits, power = _offset_bits(builder, value)
    return builder.bitcast(builder.sub(bits, builder.shl(power, _INTEGERS([23] * LANES))), _FLOATS)


@_operation(types.none, _array, types.int64, types.int64, _array, types.int64, types.int64)
def transpose(builder: Any, source: Any, start: Any, stride: Any, target: Any, to: Any, to_stride: Any) -> None:
    """Copy a square of LANES by LANES values with rows and columns swapped. Offsets and strides count floats."""

    def row(array: Any, first: Any, step: Any, number: int) -> Any:
        return _address(builder, array, builder.add(first, builder.mul(step, step.type(number))))

    rows = [builder.load(row(source, start, stride, number), align=4) for number in range(LANES)]
    # Each round shuffles pairs of rows: first whole runs of four floats, then the floats within each run. Every target
    # has one instruction for each of these shuffles, where other orders need a table or several instructions.
    runs = [lane for lane in range(2 * LANES) if not lane & 4]  # every other run of the pair
    floats = [run + lane for run in range(0, LANES, 4) for lane in (0, LANES, 1, LANES + 1)]  # half of each, zipped
    for distance in (4, 8, 2, 1) if LANES == 16 else (4, 2, 1):
        order, others = (runs, 4) if distance >= 4 else (floats, 2)
        masks = _INTEGERS(order), _INTEGERS([lane + others for lane in order])
        for number in (row for row in range(LANES) if not row & distance):
            pair = rows[number], rows[number + distance]
            rows[number], rows[number + distance] = (builder.shuffle_vector(*pair, mask) for mask in masks)
    for number, value in enumerate(rows):
        builder.store(value, row(target, to, to_stride, number), align=4)


def _define_arithmetic(symbol: Any, instruction: str) -> None:
    apply = _operation(_lanes, _lanes, _lanes)(
        lambda builder, *pair: getattr(builder, instruction)(*pair, flags=["contract"])
    )

    @overload(symbol)
    def _(left, right):  # type: ignore[no-untyped-def]  # Numba compares this signature with the lambda's
        return (lambda left, right: apply(left, right)) if left == right == _lanes else None


_define_arithmetic(operator.add, "fadd")
_define_arithmetic(operator.sub, "fsub")
_define_arithmetic(operator.mul, "fmul")
_define_arithmetic(operator.truediv, "fdiv")
