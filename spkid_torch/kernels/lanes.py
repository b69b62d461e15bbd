"""`Lanes`, a Numba type for a row of floats that lives in SIMD registers.

Numba vectorises simple loops but keeps no block of sums in registers, which a matrix product
needs to run at the processor's rate. LLVM maps these operations onto AVX-512, AVX2 or NEON.
"""

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from llvmlite import binding, ir
from numba import config, njit, types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

_FEATURES = config.CPU_FEATURES
if _FEATURES is None:
    _FEATURES = binding.get_host_cpu_features().flatten()

_NATIVE, _PARTS = (16, 4) if "+avx512f" in _FEATURES else (8, 3) if "+avx" in _FEATURES else (4, 4)
"""Floats a register, and registers a row: as many as leave room for four rows and an operand."""

WIDTH = _NATIVE * _PARTS
"""Floats a row."""

SQUARE = max(_NATIVE, 8)
"""The side of the square that is transposed in registers."""

QUICK_PAIRS = "+avx2" in _FEATURES
"""Whether `multiply_add_pairs` is one instruction or two, and so beats two `multiply_add`."""

BFLOAT16 = "+avx512bf16" in _FEATURES
"""Whether `multiply_add_halves` exists."""

_FLOATS = ir.VectorType(ir.FloatType(), _NATIVE)
_INTEGERS = ir.VectorType(ir.IntType(32), _NATIVE)
# Not one long vector: between blocks LLVM carries 24 floats singly, at a tenth of the speed.
_ROW = ir.ArrayType(_FLOATS, _PARTS)

Lanes = Any
"""For annotations: values of the Numba type exist only in compiled code."""


class _LanesType(types.Type):
    pass


_lanes = _LanesType("Lanes")
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _ROW))


def _registers(context: Any, builder: Any, value: Any, kind: Any) -> list[Any]:
    """Those of a row, or of a number that is repeated in every lane."""
    if kind == _lanes:
        return cgutils.unpack_tuple(builder, value)
    number = context.cast(builder, value, kind, types.float32)
    first = builder.insert_element(_FLOATS(ir.Undefined), number, ir.IntType(32)(0))
    return [builder.shuffle_vector(first, first, _INTEGERS(None))] * _PARTS


def _call(builder: Any, name: str, result: Any, *arguments: Any, **flags: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{_NATIVE}f32")
    return builder.call(function, arguments, **flags)


def _operation(emit: Callable[..., Any]) -> Any:
    """Make a function of rows or numbers out of `emit(builder, *registers)`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        operands = zip(cgutils.unpack_tuple(builder, arguments[0]), signature.args[0], strict=True)
        rows = [_registers(context, builder, *operand) for operand in operands]
        return cgutils.pack_array(
            builder, [emit(builder, *each) for each in zip(*rows, strict=True)]
        )

    def typed(_: Any, *operands: Any) -> Any:
        return _lanes(types.StarArgTuple.from_types(operands)), generate

    return intrinsic(typed)


def _address(
    context: Any,
    builder: Any,
    signature: Any,
    arguments: Any,
    at: int = 0,
    down: int = 0,
    floats: Any = _FLOATS,
) -> Any:
    """Of the `matrix, row, column` that are the arguments from `at`, `down` rows further."""
    kind, *kinds = signature.args[at : at + 3]
    array = context.make_array(kind)(context, builder, arguments[at])
    row, column = (
        context.cast(builder, arguments[at + 1 + i], kinds[i], types.intp) for i in (0, 1)
    )
    element = cgutils.get_item_pointer(
        context, builder, kind, array, [builder.add(row, row.type(down)), column]
    )
    return builder.bitcast(element, floats.as_pointer())


@intrinsic
def load(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """`matrix[row, column : column + WIDTH]`, unchecked."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = _address(context, builder, signature, arguments)
        parts = [builder.load(cgutils.gep(builder, first, i), align=4) for i in range(_PARTS)]
        return cgutils.pack_array(builder, parts)

    return _lanes(matrix, row, column), generate


@intrinsic
def store(_: Any, matrix: Any, row: Any, column: Any, value: Any) -> Any:
    """`matrix[row, column : column + WIDTH] = value`, unchecked."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        first = _address(context, builder, signature, arguments)
        for i, part in enumerate(cgutils.unpack_tuple(builder, arguments[3])):
            builder.store(part, cgutils.gep(builder, first, i), align=4)

    return types.void(matrix, row, column, value), generate


@intrinsic
def transpose(
    _: Any, source: Any, row: Any, column: Any, target: Any, to_row: Any, to_column: Any
) -> Any:
    """Copy a `SQUARE` from one matrix into another, transposed and unchecked."""
    floats, half = ir.VectorType(ir.FloatType(), SQUARE), SQUARE // 2
    zipped = [i // 2 + i % 2 * SQUARE for i in range(2 * SQUARE)]
    masks = [ir.VectorType(ir.IntType(32), SQUARE)(zipped[at : at + SQUARE]) for at in (0, SQUARE)]

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = partial(_address, context, builder, signature, arguments, floats=floats)
        rows = [builder.load(address(0, i), align=4) for i in range(SQUARE)]
        for _ in range(half.bit_length()):  # So many perfect shuffles are a transposition.
            rows = [
                builder.shuffle_vector(rows[i], rows[i + half], m)
                for i in range(half)
                for m in masks
            ]
        for i, each in enumerate(rows):
            builder.store(each, address(3, i), align=4)

    return types.void(source, row, column, target, to_row, to_column), generate


def _integers(value: int) -> Any:
    return _INTEGERS([value] * _NATIVE)


def _power_of_two(builder: Any, whole: Any) -> Any:
    biased = builder.add(builder.fptosi(whole, _INTEGERS), _integers(127))
    return builder.bitcast(builder.shl(biased, _integers(23)), _FLOATS)


def _binary_exponent(builder: Any, positive: Any) -> Any:
    biased = builder.lshr(builder.bitcast(positive, _INTEGERS), _integers(23))
    return builder.sitofp(builder.sub(biased, _integers(127)), _FLOATS)


def _pair(builder: Any, low: Any, high: Any) -> Any:
    low, high = (builder.fptosi(_call(builder, "rint", _FLOATS, x), _INTEGERS) for x in (low, high))
    bits = builder.or_(builder.and_(low, _integers(0xFFFF)), builder.shl(high, _integers(16)))
    return builder.bitcast(bits, _FLOATS)


def _multiply_add_pairs(builder: Any, x: Any, y: Any, sums: Any) -> Any:
    """The pattern that LLVM knows for `vpmaddwd` and, with VNNI, `vpdpwssd`."""
    shorts, longs = (ir.VectorType(ir.IntType(bits), 2 * _NATIVE) for bits in (16, 32))
    products = builder.mul(*(builder.sext(builder.bitcast(each, shorts), longs) for each in (x, y)))
    even, odd = (
        builder.shuffle_vector(products, products, _INTEGERS(list(range(first, 2 * _NATIVE, 2))))
        for first in (0, 1)
    )
    sums = builder.add(builder.bitcast(sums, _INTEGERS), builder.add(even, odd))
    return builder.bitcast(sums, _FLOATS)


def _halves(builder: Any, low: Any, high: Any) -> Any:
    low, high = (builder.add(builder.bitcast(x, _INTEGERS), _integers(0x8000)) for x in (low, high))
    bits = builder.or_(builder.lshr(low, _integers(16)), builder.and_(high, _integers(-0x10000)))
    return builder.bitcast(bits, _FLOATS)


def _multiply_add_halves(builder: Any, x: Any, y: Any, sums: Any) -> Any:
    kind = ir.FunctionType(_FLOATS, [_FLOATS, _INTEGERS, _INTEGERS])
    dot = cgutils.get_or_insert_function(builder.module, kind, "llvm.x86.avx512bf16.dpbf16ps.512")
    return builder.call(dot, [sums, builder.bitcast(x, _INTEGERS), builder.bitcast(y, _INTEGERS)])


def _bits(builder: Any, x: Any, instruction: str, operand: int) -> Any:
    changed = getattr(builder, instruction)(builder.bitcast(x, _INTEGERS), _integers(operand))
    return builder.bitcast(changed, _FLOATS)


@intrinsic
def total(_: Any, row: Any) -> Any:
    """The sum of a row's lanes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        zero = ir.FloatType()(0)
        part = reduce(builder.fadd, cgutils.unpack_tuple(builder, arguments[0]))
        return _call(builder, "vector.reduce.fadd", zero.type, zero, part, fastmath=("reassoc",))

    return types.float32(row), generate


repeat = _operation(lambda _, x: x)
multiply_add = _operation(lambda b, x, y, z: _call(b, "fmuladd", _FLOATS, x, y, z))
maximum = _operation(lambda b, x, y: b.select(b.fcmp_ordered(">", x, y), x, y))
if_less = _operation(lambda b, x, y, yes, no: b.select(b.fcmp_ordered("<", x, y), yes, no))
square_root = _operation(lambda b, x: _call(b, "sqrt", _FLOATS, x))
# A lane's bits can also hold two 16-bit integers, or a 32-bit sum of their products.
pair = _operation(_pair)
multiply_add_pairs = _operation(_multiply_add_pairs)
sums_as_floats = _operation(lambda b, x: b.sitofp(b.bitcast(x, _INTEGERS), _FLOATS))
# Or two bfloat16.
halves = _operation(_halves)
low_half = _operation(lambda b, x: _bits(b, x, "shl", 16))
high_half = _operation(lambda b, x: _bits(b, x, "and_", -0x10000))
multiply_add_halves = _operation(_multiply_add_halves)
minimum = _operation(lambda b, x, y: b.select(b.fcmp_ordered("<", x, y), x, y))
_round = _operation(lambda b, x: _call(b, "rint", _FLOATS, x))
_exp2 = _operation(_power_of_two)
_log2 = _operation(_binary_exponent)


def _define(symbol: Callable[..., Any], instruction: str) -> None:
    apply = _operation(lambda builder, x, y: getattr(builder, instruction)(x, y))

    @overload(symbol)
    def _(x, y):  # type: ignore[no-untyped-def]  # Numba compares it with the lambda's signature.
        return (lambda x, y: apply(x, y)) if _lanes in (x, y) else None


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")

_LN2 = 0.6931471805599453


@njit(forceinline=True)
def exp(x: Lanes) -> Lanes:
    """For `x <= 0`, to float32's precision. It stops at `exp(-60)`, short of slow denormals."""
    x = maximum(x, -60.0)
    whole = _round(x * (1 / _LN2))
    rest = multiply_add(whole, -_LN2, x)
    series = repeat(1 / 720)
    for coefficient in (1 / 120, 1 / 24, 1 / 6, 1 / 2, 1.0, 1.0):
        series = multiply_add(series, rest, coefficient)
    return series * _exp2(whole)


@njit(forceinline=True)
def log(x: Lanes) -> Lanes:
    """For `x >= 1`, by the series of `2 atanh((m - 1) / (m + 1))` with `m` near 1."""
    whole = _log2(x * 2**0.5)
    near_one = x * _exp2(0.0 - whole)
    ratio = (near_one - 1.0) / (near_one + 1.0)
    series = repeat(2 / 7)
    for coefficient in (2 / 5, 2 / 3, 2.0):
        series = multiply_add(series, ratio * ratio, coefficient)
    return multiply_add(whole, _LN2, series * ratio)
