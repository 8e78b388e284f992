"""Seeded data for the workloads, written once and then reused."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

GROUP_ROWS = 125_000  # Close to the row groups that polars and DuckDB write.
_FEWEST_ROWS = 5_000


@dataclass(frozen=True)
class Dataset:
    """A response `y`, correlated numbers `x1`, `x2`..., and text columns with the given numbers of levels.

    `write(dataset, path, rows)` makes the file or folder. A dataset with `copies` is instead a folder
    of that many hard links to the dataset `of`.
    """

    name: str
    rows: int
    width: int
    levels: dict[str, int] = field(default_factory=dict)
    write: Callable[["Dataset", Path, int], None] | None = None
    has_nulls: bool = False
    of: "Dataset | None" = None
    copies: int = 1

    @property
    def numbers(self) -> list[str]:
        return [f"x{number}" for number in range(1, self.width + 1)]

    @property
    def formula(self) -> str:
        return f"y ~ {' + '.join([*self.numbers, *self.levels])}"

    def linked(self, name: str, copies: int) -> "Dataset":
        return Dataset(name, self.rows * copies, self.width, self.levels, of=self, copies=copies)

    def rows_at(self, scale: float) -> int:
        if self.of:
            return self.of.rows_at(scale) * self.copies
        return max(min(self.rows, _FEWEST_ROWS), round(self.rows * scale))

    def create(self, folder: Path, scale: float) -> None:
        """Write the data unless it is there. It gets its name only when it is complete."""
        import shutil
        import tempfile

        if (folder / self.name).exists():
            return
        folder.mkdir(parents=True, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(prefix=".unfinished-", dir=folder))
        try:
            path = scratch / self.name
            if self.of:
                self.of.create(folder, scale)
                path.mkdir()
                for number in range(self.copies):
                    os.link(folder / self.of.name, path / f"{number:03}-{self.of.name}")
            else:
                (self.write or write_parquet)(self, path, self.rows_at(scale))
            path.rename(folder / self.name)
        finally:
            shutil.rmtree(scratch)


def frames(data: Dataset, rows: int, step: int = GROUP_ROWS) -> Iterator[Any]:
    """The rows as polars frames. The numbers differ in origin and unit, and correlate at about 0.3."""
    import numpy as np
    import polars as pl

    rng = np.random.default_rng(0)
    origins, units = rng.uniform(-10, 10, data.width), rng.lognormal(0, 1, data.width)
    slopes = rng.uniform(0.5, 1.5, data.width) * rng.choice([-1, 1], data.width) / units
    effects = {name: rng.normal(size=count) for name, count in data.levels.items()}
    labels = {name: pl.Series([f"L{code:06}" for code in range(len(e))]) for name, e in effects.items()}
    for start in range(0, rows, step):
        size = min(step, rows - start)
        x = rng.standard_normal((data.width, size)) + 0.65 * rng.standard_normal(size)
        x = origins[:, None] + units[:, None] * x
        y = 3 + slopes @ x + 2 * rng.standard_normal(size)
        columns = dict(zip(data.numbers, x, strict=True))
        for name, effect in effects.items():
            codes = rng.integers(len(effect), size=size)
            y += effect[codes]
            columns[name] = labels[name].gather(codes)
        yield pl.DataFrame({"y": y, **columns})


def write_frames(pieces: Iterator[Any], path: Path, compression: str = "snappy") -> None:
    """One row group for each polars frame, with dictionaries for text alone."""
    import itertools

    import pyarrow as pa
    import pyarrow.parquet as pq

    tables = (frame.to_arrow() for frame in pieces)
    first = next(tables)
    text = [column.name for column in first.schema if pa.types.is_large_string(column.type)]
    with pq.ParquetWriter(path, first.schema, compression=compression, use_dictionary=text) as writer:
        for table in itertools.chain([first], tables):
            writer.write_table(table, row_group_size=table.num_rows)


def write_parquet(data: Dataset, path: Path, rows: int) -> None:
    write_frames(frames(data, rows), path)


TALL = Dataset("tall.parquet", 20_000_000, 20)
WIDE = Dataset("wide.parquet", 1_000_000, 200)
FACTORS = Dataset("factors.parquet", 10_000_000, 6, {"month": 12, "hour": 24, "zone": 264})
