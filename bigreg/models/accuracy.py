"""How well any model predicts."""

from dataclasses import replace
from typing import Any, Unpack

from bigreg.engine import Execution, Options
from bigreg.errors import DataError, check_choice
from bigreg.models.base import Model
from bigreg.models.new_rows import open_like
from bigreg.output.table import Table
from bigreg.passes.questions import ask


class AccuracyMethods(Model):
    def accuracy(self, data: Any = None, *, unseen: str = "error", **options: Unpack[Options]) -> Table:
        """The errors of the predictions for `data`, or for the fit's own rows, in one pass and unweighted.

        `me`, `rmse` and `mae` are the mean, root mean square and mean size of observed less predicted.
        `mpe` and `mape` are percentages of the observed values, and leave out the `n_zero` that are zero.
        `r_squared` compares with the mean of these observations. `unseen` is as in `predict`.
        """
        from bigreg.passes.checks import accuracy

        check_choice("unseen", unseen, ("error", "null"))
        scorer, spec = self._scorer(), self.spec.for_new_data([self.spec.response.label])
        source = self.provenance.open() if data is None else open_like(spec.variables.values(), data)
        if data is not None:
            null = self._null_directions(scorer)
            scorer = replace(scorer, spec=spec, drop_unseen=unseen == "null", null=null)
        witness = self._witness if data is None else None
        row = ask(accuracy(), lambda: (scorer, source, witness), Execution.of(**options))
        if row is None:
            raise DataError(f"No row of {source.name} has both the response and all the predictors.")
        zeros = f"The percentage errors leave out {row['n_zero']:,} observation(s) of zero."
        return one_row(row, "Accuracy of the predictions", [zeros] if row["n_zero"] else [])


def one_row(row: dict[str, Any], title: str, notes: list[str] | None = None) -> Table:
    return Table({name: [value] for name, value in row.items()}, title, notes or ())
