"""The methods that give each row's residual and influence."""

import os
from collections.abc import Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from bigreg.engine import Options, single_threaded_blas
from bigreg.errors import ModelError, OptionError, check_choice
from bigreg.inference.fit import Columns
from bigreg.models.estimated import EstimatedModel
from bigreg.models.row_output import Out
from bigreg.output.table import Table
from bigreg.passes.influence import RANKINGS, Influence, Top
from bigreg.passes.questions import Question
from bigreg.sources.numbering import NumberedSource

if TYPE_CHECKING:
    import polars as pl

_MAX_TOP = 1_000_000


class InfluenceMethods(EstimatedModel):
    """They hold for any model whose last step is weighted least squares."""

    def augment(
        self,
        keep: str | Sequence[str] = (),
        out: Out = None,
        *,
        dfbetas: bool = False,
        data: Any = None,
        **options: Unpack[Options],
    ) -> "pl.DataFrame | None":
        """A row for each row of the fit's data, in order and in one pass; null where the fit left it out.

        The columns are `fitted`, `resid`, `hat`, `std_resid`, `student_resid`, `cooks_d` and `dffits`,
        as R computes them, and with `dfbetas=True` one more for each coefficient. `keep` names columns
        to pass through. With `out`, the rows are streamed to that Parquet or CSV file, and nothing is
        returned. `data` gives the fit's rows if they have moved; for new rows use `predict`.
        """
        if dfbetas and len(set(self._coding.names)) < self._coding.width:
            raise ModelError("Two coefficients have one name; rename a column of the data.")
        with single_threaded_blas():
            values = self._influence(dfbetas)
        return self._per_own_row(self._row_scorer(), values, keep, out, data, options)

    def influential(
        self, n: int = 10, by: str = "cooks_d", *, data: Any = None, **options: Unpack[Options]
    ) -> "pl.DataFrame":
        """The `n` rows with the largest "cooks_d", "student_resid" (of either sign) or "hat", in one pass.

        Beside the columns of `augment` are `file`, the data `row` in it from 1, and `row_number` in the
        whole data from 0. `update(exclude=)` takes the result.
        """
        check_choice("by", by, RANKINGS)
        if isinstance(n, bool) or not isinstance(n, Integral) or not 1 <= n <= _MAX_TOP:
            raise OptionError(f"n must be a whole number from 1 to {_MAX_TOP:,}, not {n!r}.")
        return Table(self._ask(self._top_rows(int(n), by, data), data, options)).to_polars()

    def _influence(self, dfbetas: bool = False) -> Influence:
        return Influence.of(self._fit, dfbetas)

    def _top_rows(self, count: int, by: str, data: Any) -> Question[Columns]:
        return self._located(Top(count, RANKINGS[by], self._influence().at), data)

    def _places(self, rows: Columns, data: Any) -> list[str]:
        """Where located rows are, with as much of the file's path as tells it from the others."""
        files = self._own_rows(data).files()
        if len(files) < 2:
            return [f"row {row:,}" for row in rows["row"]]
        shared = len(os.path.commonprefix(files).rpartition("/")[0]) + 1  # noqa: RUF071  (They may be URLs.)
        names = (file[shared:] if file in files else file for file in rows["file"])
        return [f"{name}, row {row:,}" for name, row in zip(names, rows["row"], strict=True)]

    def _located(self, top: Top, data: Any) -> Question[Columns]:
        """The rows that `top` finds. Data in memory counts as one file."""
        columns = dict((yield top).columns)
        source, given = self._own_rows(data), columns.pop("given")
        if isinstance(source, NumberedSource):
            columns["row_number"] = given
        in_file = columns.pop("given_row")
        if not source.files():
            return columns | {"file": np.full(len(given), source.name), "row": columns["row_number"] + 1}
        # Only the source knows the places of rows among which it hides others, as a split does.
        return columns | {"row": np.where(in_file >= 0, in_file + 1, columns["row"])}
