"""A table cut into partitions and batches of a chosen size, and variables evaluated on it."""

from dataclasses import dataclass

import pyarrow as pa

from bigreg.design.learning import learn
from bigreg.engine import Execution, Runner
from bigreg.expressions.variables import compile_variable, evaluate
from bigreg.sources.base import Batch, Partition, Source

SERIAL = Execution.of(scheduler="sync")


@dataclass(frozen=True)
class Piece(Partition):
    table: pa.RecordBatch
    origin = "the table"
    size = 2_000_000

    def batches(self, max_rows):
        half = len(self.table) // 2
        return (Batch(part, self.origin, 0.5) for part in (self.table[:half], self.table[half:]))


class CutTable(Source):
    name = "the table"

    def __init__(self, table, rows=10**9):
        self.table = table if isinstance(table, pa.RecordBatch) else pa.record_batch(table)
        self.rows = rows
        self.passes = 0

    def column_names(self):
        return self.table.column_names

    def index_columns(self):
        return []

    def schema(self, columns):
        return pa.schema([field for field in self.table.schema if field.name in columns])

    def partitions(self, columns, parallel_map):
        self.passes += 1
        table = self.table.select(columns)
        return [Piece(table.slice(first, self.rows)) for first in range(0, len(table), self.rows)]


def learned(expressions, source, known=None):
    with Runner(lambda: source, SERIAL) as runner:
        return runner.run(learn(expressions, source, known))


def compute(expression, table, rows=10**9, on=None):
    """A variable learned from `table`, and its values there or `on` another table."""
    source = CutTable(table, rows)
    basis = learned([expression], source)
    variable = compile_variable(expression, expression, source.table.schema, basis)
    return variable, evaluate([variable], basis, source.table if on is None else CutTable(on).table)[0]
