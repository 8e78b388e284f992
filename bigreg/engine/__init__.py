"""Run a reduction or a row map over the partitions of a source, on threads, processes or a cluster."""

from bigreg.engine.blas import single_threaded_blas
from bigreg.engine.cache import Pruned, prune_cache
from bigreg.engine.mapping import map_partitions, map_rows
from bigreg.engine.options import Execution, Options
from bigreg.engine.programs import Program, known, once, through, together
from bigreg.engine.protocols import Outcome, Reduction, RowMap, Run, Together, Work, Wrapper
from bigreg.engine.reducing import reduce
from bigreg.engine.runner import Runner
from bigreg.engine.scratch import ScratchError, ScratchFile, Stored

__all__ = [
    "Execution",
    "Options",
    "Outcome",
    "Program",
    "Pruned",
    "Reduction",
    "RowMap",
    "Run",
    "Runner",
    "ScratchError",
    "ScratchFile",
    "Stored",
    "Together",
    "Work",
    "Wrapper",
    "known",
    "map_partitions",
    "map_rows",
    "once",
    "prune_cache",
    "reduce",
    "single_threaded_blas",
    "through",
    "together",
]
