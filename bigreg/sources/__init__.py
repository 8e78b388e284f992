"""Paths and frames, as partitions that yield batches of Arrow columns."""

from bigreg.sources.base import Batch, ParallelMap, Partition, Source, serial_map
from bigreg.sources.chain import concat
from bigreg.sources.hashing import row_uniforms
from bigreg.sources.numbering import numbered
from bigreg.sources.opening import open_source, scan, split
from bigreg.storage.retries import TransientError

__all__ = [
    "Batch",
    "ParallelMap",
    "Partition",
    "Source",
    "TransientError",
    "concat",
    "numbered",
    "open_source",
    "row_uniforms",
    "scan",
    "serial_map",
    "split",
]
