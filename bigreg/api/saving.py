"""Writing and reading the model file."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from bigreg import __version__
from bigreg.errors import DataError
from bigreg.model.fitted import Fitted, covariance_of
from bigreg.model.parts import COEFFICIENTS
from bigreg.model.public import public
from bigreg.output.table import plain
from bigreg.storage import PathLike, check_replaceable, container, schema
from bigreg.storage.codec import decode, encode

_PARTS = ("estimator", "estimate", "rows", "errors", "path")


@public()
def save(model: Fitted, path: PathLike) -> None:
    """Write the model to one file, atomically. `bigreg.load` reads it.

    Robust errors that were not yet computed take their pass first, unless the rows are out of reach.
    """
    model.rows.protect(path)
    check_replaceable(path, "model")
    if model.errors.kind.robust:
        with suppress(DataError):
            covariance_of(model, {})
    estimate, arrays = model.estimate, list[np.ndarray]()
    value: dict[str, Any] = {"bigreg": __version__, "formula": model.spec.formula.text}
    if COEFFICIENTS in estimate.parts:
        value["coefficients"] = {
            "names": estimate.coding.names,
            "estimates": list(map(plain, estimate.coefficients)),
        }
    value |= {name: encode(getattr(model, name), arrays, schema.record) for name in _PARTS}
    container.write(path, value, arrays)


def read(path: PathLike) -> dict[str, Any]:
    """The fields of the model in a file. It has the very coefficients that it was saved with."""
    with container.reading(path) as (version, value, array):
        if version == 1:
            from bigreg.storage.format1 import converted

            value = converted(value)
        fields = {name: decode(value[name], array, schema.build) for name in _PARTS}
        if stored := value.get("coefficients"):
            fields["estimate"] = replace(
                fields["estimate"], estimates=np.array(stored["estimates"], dtype=float)
            )
            if fields["estimate"].coding.names != stored["names"]:
                raise ValueError(stored["names"])
        return fields
