"""A row of a table of `LANES` doubles as one value, which a compiled kernel keeps in one register.

numba vectorises only loops, and would take an instruction for each lane. Interpreted, a value is an array.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from bigreg.lazy import cached_property

LANES = 4


@cache
def _lanes_type() -> Any:
    from llvmlite import ir
    from numba import types
    from numba.extending import models, register_model

    class Lanes(types.Type):
        vector = ir.VectorType(ir.DoubleType(), LANES)

    register_model(Lanes)(lambda manager, own: models.PrimitiveModel(manager, own, own.vector))
    return Lanes("lanes")


class _Operation:
    """One of the functions below, which numba compiles to instructions on vectors."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def __call__(self, *arguments: Any) -> Any:
        return self._function(*arguments)

    @cached_property
    def _numba_type_(self) -> Any:
        from numba import types
        from numba.core.registry import cpu_target
        from numba.extending import intrinsic

        def typed(context: Any, lanes: Any, table: Any, row: Any, scale: Any) -> Any:
            return _lanes_type()(lanes, table, types.uint64, types.float64), self._generate

        self._intrinsic = intrinsic(typed)
        cpu_target.typing_context.refresh()
        return cpu_target.typing_context.resolve_value_type(self._intrinsic)

    def _generate(self, context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (lanes, table, row, scale), vector = arguments, _lanes_type().vector
        data = context.make_array(signature.args[1])(context, builder, table).data
        address = builder.gep(builder.bitcast(data, vector.as_pointer()), [row])
        stored, scales = builder.load(address, align=8), vector(None)
        for lane in range(LANES):
            scales = builder.insert_element(scales, scale, row.type(lane))
        if self is add_to_row:
            builder.store(builder.fadd(stored, builder.fmul(scales, lanes)), address, align=8)
            return lanes
        product = builder.fmul(scales, stored)
        return product if lanes.type != vector else builder.fadd(lanes, product)


@_Operation
def plus_row(lanes: np.ndarray | None, table: np.ndarray, row: int, scale: float) -> np.ndarray:
    """A row times `scale`, added to `lanes` unless that is None."""
    return scale * table[row] if lanes is None else lanes + scale * table[row]


@_Operation
def add_to_row(lanes: np.ndarray, table: np.ndarray, row: int, scale: float) -> None:
    """Add `lanes` times `scale` to a row."""
    table[row] += scale * lanes
