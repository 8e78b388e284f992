"""The shapes of data. Beside `y` and the predictors, each has a 0/1 `event` and a numbered `firm`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmarks.datasets import Dataset, frames

SIZES = (1_000, 1_000_000, 50_000_000)
_MOST_CELLS = 400_000_000  # A wide shape gets fewer rows, so that no file is much over 3 GB.
_FIRMS = 1_000
_DEFAULT_GROUP = 1 << 20  # pyarrow's.


def _floats(frame: Any) -> list[str]:
    return [name for name, kind in frame.schema.items() if kind.is_float()]


def integers(frame: Any) -> Any:
    import polars as pl

    return frame.with_columns((pl.col(_floats(frame)) * 100).cast(pl.Int32))


def singles(frame: Any) -> Any:
    import polars as pl

    return frame.with_columns(pl.col(_floats(frame)).cast(pl.Float32))


def holed(frame: Any) -> Any:
    import polars as pl

    return frame.with_columns(pl.when(pl.col(name).hash() % 5 > 0).then(name) for name in _floats(frame))


def sorted_and_collinear(frame: Any) -> Any:
    import polars as pl

    near = [name for name in _floats(frame) if name != "y"]
    return frame.with_columns(*((pl.col("row") / 1000 + pl.col(name) / 100).alias(name) for name in near))


@dataclass(frozen=True)
class Shape:
    """`used` of `width` numbers, changed by `change`, and written as pyarrow or polars do by default."""

    name: str
    width: int = 6
    levels: dict[str, int] = field(default_factory=dict)
    used: int | None = None
    change: Callable[[Any], Any] = lambda frame: frame
    suffix: str = "parquet"
    group_rows: int = _DEFAULT_GROUP

    def dataset(self, size: int) -> Dataset:
        rows = min(size, _MOST_CELLS // self.width)
        name = f"{self.name}-{rows}.{self.suffix}"
        return Dataset(name, rows, self.used or self.width, self.levels, self._write, self.change is holed)

    def _frames(self, rows: int) -> Iterator[Any]:
        import numpy as np
        import polars as pl

        rng, first = np.random.default_rng(2), 0
        step = min(_DEFAULT_GROUP, _MOST_CELLS // 4 // self.width)
        for frame in frames(Dataset(self.name, rows, self.width, self.levels), rows, step):
            y = frame["y"].to_numpy()
            if not first:
                centre, spread = y.mean(), y.std()
            z = (y - centre) / spread
            extra = {
                "y": 100 + 10 * z,  # Positive, for Box-Cox.
                "event": (rng.random(len(y)) < 1 / (1 + np.exp(1 - z))).astype(np.int8),
                "firm": rng.integers(min(_FIRMS, rows // 100), size=len(y), dtype=np.int32),
                "row": first + np.arange(len(y)),
            }
            first += len(y)
            yield self.change(frame.with_columns(pl.DataFrame(extra))).drop("row")

    def _write(self, data: Dataset, path: Path, rows: int) -> None:
        import gzip

        import pyarrow.parquet as pq

        if self.suffix == "parquet":
            tables = (frame.to_arrow() for frame in self._frames(rows))
            first = next(tables)
            with pq.ParquetWriter(path, first.schema) as writer:
                writer.write_table(first, self.group_rows)
                for table in tables:
                    writer.write_table(table, self.group_rows)
            return
        with gzip.open(path, "wb", 1) if self.suffix == "csv.gz" else path.open("wb") as file:
            for number, frame in enumerate(self._frames(rows)):
                file.write(frame.write_csv(include_header=number == 0, float_precision=4).encode())


PLAIN = Shape("plain", levels={"month": 12})
SHAPES = {
    shape.name: shape
    for shape in (
        PLAIN,
        Shape("two", width=1),
        Shape("thousand", width=999),
        Shape("few", width=499, used=2),
        Shape("integers", change=integers),
        Shape("float32", change=singles),
        Shape("missing", change=holed),
        Shape("collinear", change=sorted_and_collinear),
        Shape("tiny-groups", group_rows=1_000),
        Shape("csv", suffix="csv"),
        Shape("gzip", suffix="csv.gz"),
    )
}
