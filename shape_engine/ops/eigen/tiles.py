"""Register tiles: small matrices in SIMD registers, for use inside numba kernels.

Numba vectorizes single loops, but cannot keep a block of accumulators in registers, which a fast matrix
product requires. A tile is such a block: `+`, `-` and `*` broadcast as in NumPy, and LLVM lowers each row to
the target's vector instructions. Offsets are flat element indices into a C-contiguous array, and are not
bounds-checked. Tile shapes must be compile-time constants. Each intrinsic's first parameter is numba's
typing context, which callers omit.

`numba.core.cgutils` and `numba.core.codegen` are outside numba's stable API.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

_INT32 = ir.IntType(32)
# The register file has 512 floats with AVX-512, and 128 with AVX2 or NEON. Larger tiles spill to memory.
HAS_AVX512 = "+avx512f" in get_host_cpu_features().split(",")


class _Tile(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, rows: int, columns: int) -> None:
        self.dtype, self.rows, self.columns = dtype, rows, columns
        super().__init__(f"Tile({dtype}, {rows}, {columns})")


@register_model(_Tile)
class _TileModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, tile: _Tile) -> None:
        row = ir.VectorType(manager.lookup(tile.dtype).get_value_type(), tile.columns)
        super().__init__(manager, tile, ir.ArrayType(row, tile.rows))


def _define_intrinsic(definition: Callable[..., Any]) -> Callable[..., Any]:
    """`definition` takes the argument types, and returns a signature and a code generator."""
    function: Callable[..., Any] = intrinsic(prefer_literal=True)(definition)
    return function


def _emit_pointer(context: Any, builder: Any, signature: Any, args: Any, pointee: Any, index: int = 0) -> Any:
    """Emit `(pointee *) &array.flat[offset] + index`, where `args` starts with array and offset."""
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    offset = context.cast(builder, args[1], signature.args[1], types.intp)
    return builder.gep(builder.bitcast(builder.gep(data, [offset]), pointee.as_pointer()), [_INT32(index)])


def _shuffle(builder: Any, first: Any, second: Any, lanes: Any) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_INT32, len(lanes)), list(lanes)))


def _emit_broadcast(builder: Any, value: Any, tile: _Tile) -> list[Any]:
    rows = cgutils.unpack_tuple(builder, value)
    if rows[0].type.count < tile.columns:
        rows = [_shuffle(builder, row, row, [0] * tile.columns) for row in rows]
    return list(rows) * (tile.rows // len(rows))


@_define_intrinsic
def make_zeros(_: Any, like: Any, rows: Any, columns: Any) -> Any:
    """Return a tile (rows, columns) of zeros with the dtype of the array `like`."""
    tile = _Tile(like.dtype, rows.literal_value, columns.literal_value)
    return tile(like, rows, columns), lambda context, *_: context.get_value_type(tile)(None)


@_define_intrinsic
def load(_: Any, array: Any, offset: Any, rows: Any, columns: Any) -> Any:
    """Return the tile `array.flat[offset : offset + rows * columns].reshape(rows, columns)`."""
    tile = _Tile(array.dtype, rows.literal_value, columns.literal_value)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        row = context.get_value_type(tile).element
        pointers = [_emit_pointer(context, builder, signature, args, row, i) for i in range(tile.rows)]
        return cgutils.pack_array(builder, [builder.load(pointer, align=4) for pointer in pointers])

    return tile(array, offset, rows, columns), emit


@_define_intrinsic
def store(_: Any, array: Any, offset: Any, tile: Any) -> Any:
    """Write `tile` in row-major order from `array.flat[offset]` on. The dtypes must be equal."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        for i, row in enumerate(cgutils.unpack_tuple(builder, args[2])):
            builder.store(row, _emit_pointer(context, builder, signature, args, row.type, i), align=4)

    return (types.void(array, offset, tile), emit) if array.dtype == tile.dtype else None


@_define_intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Prefetch `array.flat[offset]` into the cache for reading. `offset` may be out of bounds."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = _emit_pointer(context, builder, signature, args, ir.IntType(8))
        function_type = ir.FunctionType(ir.VoidType(), [pointer.type, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        # The operands select a read, maximum temporal locality and the data cache.
        builder.call(function, [pointer, _INT32(0), _INT32(3), _INT32(1)])

    return types.void(array, offset), emit


@_define_intrinsic
def cast_like(_: Any, tile: Any, like: Any) -> Any:
    """Convert a float32 `tile` to float64 or the reverse; the array `like` has the target dtype."""
    result = _Tile(like.dtype, tile.rows, tile.columns)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        convert = builder.fpext if like.dtype == types.float64 else builder.fptrunc
        target = context.get_value_type(result).element
        rows = cgutils.unpack_tuple(builder, args[0])
        return cgutils.pack_array(builder, [convert(row, target) for row in rows])

    return result(tile, like), emit


@_define_intrinsic
def transpose(_: Any, tile: Any) -> Any:
    """Return the transpose of a tile whose dimensions are powers of two."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        parts = cgutils.unpack_tuple(builder, args[0])
        while len(parts) > 1:
            lanes = range(2 * parts[0].type.count)
            parts = [_shuffle(builder, a, b, lanes) for a, b in zip(parts[::2], parts[1::2], strict=True)]
        flat, columns = parts[0], tile.columns
        rows = [_shuffle(builder, flat, flat, range(i, flat.type.count, columns)) for i in range(columns)]
        return cgutils.pack_array(builder, rows)

    return _Tile(tile.dtype, tile.columns, tile.rows)(tile), emit


@_define_intrinsic
def sum_rows(_: Any, tile: Any) -> Any:
    """Return `tile.sum(axis=0, keepdims=True)`. `sum_rows(column * tile)` is a vector-matrix product."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        total, *rest = cgutils.unpack_tuple(builder, args[0])
        for row in rest:
            total = builder.fadd(total, row, flags=["contract"])
        return cgutils.pack_array(builder, [total])

    return _Tile(tile.dtype, 1, tile.columns)(tile), emit


def _register_operator(operation: Any, instruction: str) -> None:
    def infer_type(a: Any, b: Any) -> _Tile | None:
        if isinstance(a, _Tile) and isinstance(b, _Tile):
            return _Tile(a.dtype, max(a.rows, b.rows), max(a.columns, b.columns))
        return None

    def emit(_: Any, builder: Any, signature: Any, args: Any) -> Any:
        left, right = (_emit_broadcast(builder, value, signature.return_type) for value in args)
        emit_operation = getattr(builder, instruction)
        rows = [emit_operation(a, b, flags=["contract"]) for a, b in zip(left, right, strict=True)]
        return cgutils.pack_array(builder, rows)

    type_callable(operation)(lambda _: infer_type)
    lower_builtin(operation, _Tile, _Tile)(emit)


for _name in ("add", "sub", "mul"):
    _register_operator(getattr(operator, _name), f"f{_name}")
    _register_operator(getattr(operator, f"i{_name}"), f"f{_name}")
