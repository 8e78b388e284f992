"""Values as JSON and arrays, without pickle: JSON's own, tuples, dicts, numpy arrays, and records.

A record is a dataclass. The model file names records by its schema. The cache, whose entries serve one
version of bigreg, names them by their classes.
"""

import dataclasses
import hashlib
import importlib
import json
import math
from collections.abc import Callable, Mapping
from functools import partial
from types import FunctionType, MethodType
from typing import Any, TypeAlias

import numpy as np

Record: TypeAlias = tuple[str, Mapping[str, Any]]  # Its name and its fields.


def unsaved(default: Any = None) -> Any:
    """A field of a dataclass that is left out of cache entries and digests."""
    return dataclasses.field(default=default, repr=False, compare=False, metadata={"unsaved": True})


def class_path(kind: type | FunctionType) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def class_at(path: str) -> Any:
    """The dataclass with a `class_path`. It must be one of bigreg's."""
    module, _, name = path.partition(":")
    found = getattr(importlib.import_module(module), name) if module.startswith("bigreg.") else None
    if not dataclasses.is_dataclass(found):
        raise ValueError(path)
    return found


def by_class(value: Any) -> Record:
    saved = (field.name for field in dataclasses.fields(value) if not field.metadata.get("unsaved"))
    return class_path(type(value)), {name: getattr(value, name) for name in saved}


def of_class(name: str, fields: Mapping[str, Any]) -> Any:
    return class_at(name)(**fields)


def encode(value: Any, arrays: list[np.ndarray], record: Callable[[Any], Record] = by_class) -> Any:
    """`value` in JSON's types. Its arrays are appended to `arrays`, and named by their places there."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": repr(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, tuple | list):
        return [encode(item, arrays, record) for item in value]
    if isinstance(value, dict):
        return {"pairs": encode(list(value.items()), arrays, record)}
    if isinstance(value, np.ndarray):
        arrays.append(value)
        return {"array": f"{len(arrays) - 1}.npy"}
    name, fields = record(value)
    return {"record": name, "fields": {key: encode(item, arrays, record) for key, item in fields.items()}}


def decode(
    node: Any, array: Callable[[str], np.ndarray], build: Callable[[str, Mapping[str, Any]], Any] = of_class
) -> Any:
    """The inverse of `encode`, given a function from an array's name to the array."""
    match node:
        case list():
            return tuple(decode(item, array, build) for item in node)
        case {"float": text}:
            return float(text)
        case {"pairs": pairs}:
            return dict(decode(pairs, array, build))
        case {"array": member}:
            return array(member)
        case {"record": name, "fields": fields}:
            return build(name, {key: decode(item, array, build) for key, item in fields.items()})
        case dict():
            raise ValueError(node)
    return node


def digest(value: Any) -> str:
    """A fingerprint, the same in every process, of what could be stored and of functions that have a name."""
    arrays: list[np.ndarray] = []
    hashed = hashlib.sha256(json.dumps(encode(value, arrays, _described)).encode())
    for array in arrays:
        hashed.update(f"{array.dtype.str}{array.shape}".encode() + array.tobytes())
    return hashed.hexdigest()


def _described(value: Any) -> Record:
    match value:
        case partial():
            return "partial", {"function": value.func, "arguments": value.args, "keywords": value.keywords}
        case MethodType():
            return value.__name__, {"self": value.__self__}
        case FunctionType() if "<" not in value.__qualname__:  # A lambda's or a closure's name is not enough.
            return class_path(value), {}
    return by_class(value)
