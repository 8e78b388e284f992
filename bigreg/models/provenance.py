"""Where a model's rows came from, so that later passes can read them again."""

from dataclasses import dataclass
from typing import Any, Self

from bigreg.engine import Run
from bigreg.errors import DataError
from bigreg.sources import open_source
from bigreg.sources.base import Source
from bigreg.storage import PathLike, check_input_spared, record, unsaved


@record("provenance")
@dataclass(frozen=True, eq=False)
class Provenance:
    name: str
    description: Any  # The files and how they are read; None for rows in memory.
    run: Run
    source: Source | None = unsaved()  # noqa: RUF009

    def __post_init__(self) -> None:
        # A loaded model must know its files, so as not to write over them. Opening reads nothing.
        if self.source is None and self.description is not None:
            object.__setattr__(self, "source", open_source(self.description))

    @classmethod
    def of(cls, source: Source, run: Run) -> Self:
        return cls(source.name, source.describe(), run, None if source.one_shot else source)

    def open(self, data: Any = None) -> Source:
        """The fit's source, or `data` in its place."""
        if data is not None:
            return open_source(data)
        if self.source is None:
            raise DataError(
                f"This needs the rows of the fit, and the model cannot reach {self.name}; pass them as data=."
            )
        # A source refuses files that changed since it first saw them. Between calls, the rows decide.
        return self.source.reopened()

    def protect(self, path: PathLike) -> None:
        """Refuse to write over a file of the fit, also where other rows came from memory."""
        check_target(path, self.source)
        for value in vars(self).values():
            for inner in value if isinstance(value, tuple) else [value]:
                if isinstance(inner, Provenance) and self.source is None:
                    inner.protect(path)


def check_target(path: PathLike, source: Source | None) -> None:
    """Refuse to write over one of the files that were read."""
    check_input_spared(path, source.files() if source else ())
