"""Disks and object stores, atomic output files, the pickle-free encoding of values, and the model file."""

from bigreg.storage.atomic import PathLike, atomic_path, check_input_spared, check_replaceable, local_path
from bigreg.storage.codec import digest, unsaved

__all__ = [
    "PathLike",
    "atomic_path",
    "check_input_spared",
    "check_replaceable",
    "digest",
    "local_path",
    "unsaved",
]
