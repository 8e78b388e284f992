"""Run a reduction or a row map over the partitions of a source, on threads, processes or a cluster."""

from bigreg.engine.blas import single_threaded_blas
from bigreg.engine.cache import Pruned, prune_cache
from bigreg.engine.mapping import map_rows
from bigreg.engine.options import Execution, Options
from bigreg.engine.protocols import Outcome, Reduction, RowMap, Run, Together
from bigreg.engine.reducing import reduce
from bigreg.engine.retention import retained
from bigreg.engine.scratch import ScratchError, ScratchFile, Stored

__all__ = [
    "Execution",
    "Options",
    "Outcome",
    "Pruned",
    "Reduction",
    "RowMap",
    "Run",
    "ScratchError",
    "ScratchFile",
    "Stored",
    "Together",
    "map_rows",
    "prune_cache",
    "reduce",
    "retained",
    "single_threaded_blas",
]
