"""A row of a table of `LANES` doubles as one value, which a compiled kernel keeps in one register.

numba vectorises only loops, and would take an instruction for each lane. Interpreted, a value is an array.
"""

from functools import cache, partial
from typing import Any

import numpy as np

from bigreg.kernels.compiler import Intrinsic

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


def _typed(lanes: Any, table: Any, storing: bool) -> Any:
    from numba import types
    from numba.core import cgutils

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (value, array, row, scale), vector = arguments, _lanes_type().vector
        array = context.make_array(table)(context, builder, array)
        if context.enable_boundscheck:
            cgutils.do_boundscheck(context, builder, row, builder.udiv(array.nitems, row.type(LANES)))
        address = builder.gep(builder.bitcast(array.data, vector.as_pointer()), [row])
        stored, scales = builder.load(address, align=8), vector(None)
        for lane in range(LANES):
            scales = builder.insert_element(scales, scale, row.type(lane))
        if storing:
            builder.store(builder.fadd(stored, builder.fmul(scales, value)), address, align=8)
            return value
        product = builder.fmul(scales, stored)
        return product if lanes == types.none else builder.fadd(value, product)

    return _lanes_type()(lanes, table, types.uint64, types.float64), generate


@partial(Intrinsic, lambda context, lanes, table, row, scale: _typed(lanes, table, False))
def plus_row(lanes: np.ndarray | None, table: np.ndarray, row: int, scale: float) -> np.ndarray:
    """A row times `scale`, added to `lanes` unless that is None."""
    return scale * table[row] if lanes is None else lanes + scale * table[row]


@partial(Intrinsic, lambda context, lanes, table, row, scale: _typed(lanes, table, True))
def add_to_row(lanes: np.ndarray, table: np.ndarray, row: int, scale: float) -> None:
    table[row] += scale * lanes
