"""Arithmetic on a whole leaf of donors as one LLVM vector, for numba kernels.

numba's own loops over a leaf are too short to vectorise well, and keep their sums in memory.
LLVM cuts these vectors to fit whatever registers the processor has.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

LEAF = 64
_FLOATS = ir.VectorType(ir.FloatType(), LEAF)


def _lanes(context: Any, builder: Any, kind: Any, array: Any, *index: Any) -> Any:
    """A pointer to array[*index, :LEAF] as a vector."""
    parts = context.make_array(kind)(context, builder, array)
    zero = context.get_constant(types.intp, 0)
    first = cgutils.get_item_pointer(context, builder, kind, parts, [*index, zero])
    return builder.bitcast(
        first, ir.VectorType(context.get_data_type(kind.dtype), LEAF).as_pointer()
    )


def _repeated(context: Any, builder: Any, kind: Any, array: Any, *index: Any) -> Any:
    """array[*index] in every lane."""
    parts = context.make_array(kind)(context, builder, array)
    return _splat(
        builder, builder.load(cgutils.get_item_pointer(context, builder, kind, parts, index))
    )


def _splat(builder: Any, value: Any) -> Any:
    empty, places = ir.VectorType(value.type, LEAF)(None), ir.VectorType(ir.IntType(32), LEAF)(None)
    return builder.shuffle_vector(
        builder.insert_element(empty, value, ir.IntType(32)(0)), empty, places
    )


def _call(builder: Any, name: str, vector: Any) -> Any:
    signature = ir.FunctionType(vector.type, [vector.type])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), [vector])


def _adding(apart: Callable[[Any, Any, Any], Any]) -> Any:
    """total[:] += Σ_j weights[query, j] * apart(own[query, j], leaves[leaf, j, :])."""

    def generate(context: Any, builder: Any, signature: Any, given: Any) -> None:
        total, leaves, (_, leaf), own, weights, (_, query) = zip(signature.args, given, strict=True)
        out = _lanes(context, builder, *total)
        sums = cgutils.alloca_once_value(builder, builder.load(out, align=4))
        shape = context.make_array(leaves[0])(context, builder, leaves[1]).shape
        with cgutils.for_range(builder, builder.extract_value(shape, 1)) as loop:
            theirs = builder.load(_lanes(context, builder, *leaves, leaf, loop.index), align=4)
            gaps = apart(builder, _repeated(context, builder, *own, query, loop.index), theirs)
            weight = _repeated(context, builder, *weights, query, loop.index)
            part = builder.fmul(weight, gaps, flags=["contract"])
            builder.store(builder.fadd(builder.load(sums), part, flags=["contract"]), sums)
        builder.store(builder.load(sums), out, align=4)

    @intrinsic
    def add(_: Any, total: Any, leaves: Any, leaf: Any, own: Any, weights: Any, query: Any) -> Any:
        return types.void(total, leaves, types.intp, own, weights, types.intp), generate

    return add


@_adding
def add_differences(builder: Any, own: Any, theirs: Any) -> Any:
    return _call(builder, f"llvm.fabs.v{LEAF}f32", builder.fsub(own, theirs))


@_adding
def add_squares(builder: Any, own: Any, theirs: Any) -> Any:
    gaps = builder.fsub(own, theirs)
    return builder.fmul(gaps, gaps)


def _excess(builder: Any, own: Any, theirs: Any) -> Any:
    gaps = builder.fsub(theirs, own)
    return builder.select(builder.fcmp_ordered(">", gaps, _FLOATS(None)), gaps, _FLOATS(None))


add_excesses = _adding(_excess)


@_adding
def add_squared_excesses(builder: Any, own: Any, theirs: Any) -> Any:
    gaps = _excess(builder, own, theirs)
    return builder.fmul(gaps, gaps)


@_adding
def add_common_bits(builder: Any, own: Any, theirs: Any) -> Any:
    return builder.sitofp(
        _call(builder, f"llvm.ctpop.v{LEAF}i32", builder.and_(own, theirs)), _FLOATS
    )


@intrinsic
def lanes_within(_: Any, total: Any, limit: Any) -> Any:
    """A word whose bit i tells whether total[i] <= limit."""

    def generate(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        values = builder.load(_lanes(context, builder, signature.args[0], given[0]), align=4)
        within = builder.fcmp_ordered("<=", values, _splat(builder, given[1]))
        return builder.bitcast(within, ir.IntType(LEAF))

    return types.int64(total, types.float32), generate


@intrinsic
def count_bits(_: Any, word: Any) -> Any:
    return word(word), lambda context, builder, signature, given: builder.ctpop(given[0])
