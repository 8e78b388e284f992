"""The method that searches for best subsets, and its result."""

from contextlib import closing
from typing import TYPE_CHECKING, Any

import numpy as np

from bigreg.engine.progress import Progress
from bigreg.errors import OptionError, check_choice
from bigreg.model.fitted import Fitted, own_rows
from bigreg.model.parts import COEFFICIENTS, SUMS_OF_SQUARES
from bigreg.model.public import public
from bigreg.model.updating import inner_model
from bigreg.output.table import Table
from bigreg.selection.scope import Chosen, Scope, TermNames
from bigreg.selection.subsets.search import SubsetSearch, measures
from bigreg.storage import PathLike

if TYPE_CHECKING:
    from bigreg.output.canvas import Plot


class Subsets(Table):
    """A row for each subset, by size and then from the best. `which` marks, for each, the `terms` it has."""

    def __init__(self, parent: Fitted, search: SubsetSearch, found: list[Chosen]) -> None:
        self._parent, self._scope, self._found = parent, search.scope, found
        self.terms = search.scope.labels
        self.which = np.array([np.isin(search.scope.everything, chosen) for chosen in found])
        columns = measures(search.scope, found, parent.estimate)
        super().__init__(columns, f"Best subsets ({search.method}) for {parent.spec.response.label}\n")

    def plot(self, criterion: str = "bic", out: PathLike | None = None) -> "Plot":
        """The terms of each subset, from the best by "bic", "cp" or "adj_r_squared", as leaps draws them."""
        from bigreg.output.searches import subsets_plot

        return subsets_plot(self, self.terms, self.which, criterion, out)

    @public()
    def model(self, size: int | str, place: int = 1) -> Any:
        """The best model with `size` terms, or the next ones for a later `place`.

        In place of a size, "bic", "cp" or "adj_r_squared" chooses among all of them.
        """
        if isinstance(size, str):
            check_choice("The criterion", size, ("bic", "cp", "adj_r_squared"))
            values = np.array(self[size], dtype=float) * (-1 if size == "adj_r_squared" else 1)
            rows = np.argsort(values, kind="stable").tolist()
        else:
            check_choice("size", size, dict.fromkeys(self["size"]))
            rows = [row for row, chosen in enumerate(self._found) if len(chosen) == size]
        if place not in range(1, len(rows) + 1):
            raise OptionError(f"place must be from 1 to {len(rows)}, not {place!r}; nbest= keeps more.")
        with own_rows(self._parent, {}) as runner:
            return inner_model(
                self._parent, self._scope.formula_of(self._found[rows[int(place) - 1]]), runner
            )

    @property
    def best(self) -> Any:
        """The model with the least BIC."""
        return self.model("bic")


@public(COEFFICIENTS, SUMS_OF_SQUARES)
def subsets(
    model: Fitted,
    nvmax: int | None = 8,
    nbest: int = 1,
    method: str = "exhaustive",
    force: TermNames = None,
    *,
    progress: bool | None = None,
) -> Subsets:
    """The `nbest` best models of each size up to `nvmax` terms (None for all), as `leaps::regsubsets`.

    `method` is "exhaustive", "forward", "backward" or "seqrep". A factor is one term, and enters an
    interaction only with the margins that its coding assumes.
    """
    search = SubsetSearch(Scope(model.spec.formula, force), nvmax, nbest, method)
    with closing(Progress("Searching subsets", 1, progress)) as bar:
        return Subsets(model, search, search.run(model.estimate, bar))
