"""The printed summary of a model, laid out as R lays out its own."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from bigreg.output import numbers
from bigreg.output.table import COEFFICIENT_DIGITS, Table, plain
from bigreg.output.text import Grid, paragraphs
from bigreg.sanitize import visible, visible_lines

_HEADERS = {"estimate": "Estimate", "std_error": "Std. Error", "statistic": "t value", "p_value": "Pr(>|t|)"}
QUANTILE_NAMES = ("Min", "1Q", "Median", "3Q", "Max")


@dataclass(frozen=True, repr=False, eq=False)
class Summary:
    """The summary of a linear model, which prints as R's `summary.lm` does.

    Unlike R, it calls R-squared uncentred when there is no intercept, says which columns had missing
    values, and writes large degrees of freedom in full. Another kind of model overrides `footer`, and
    gives its coefficients headers of their own, such as "z value".
    """

    call: str
    coefficients: Table
    statistics: dict[str, Any]
    missing: dict[str, int]
    residual_quantiles: Sequence[float] | None = None
    notes: Sequence[str] = ()
    smooths: Table | None = None

    def __repr__(self) -> str:
        blocks = [f"Call:\n{visible_lines(self.call)}"]
        if self.residual_quantiles is not None:
            blocks.append("\n".join([self._residual_title(), *self._residual_lines()]))
        blocks.append(str(self.coefficient_block()) if len(self.coefficients) else "No Coefficients")
        blocks += [str(self.smooths)] if self.smooths else []
        blocks.append("\n".join([*self.footer(), *map(visible_lines, self.notes)]))
        return "\n" + "\n\n".join(blocks) + "\n"

    def _repr_html_(self) -> str:
        parts = [paragraphs([f"Call: {self.call}"])]
        if self.residual_quantiles is not None:
            quantiles = Grid([""], list(zip(QUANTILE_NAMES, self._quantile_cells(), strict=True)))
            parts += [paragraphs([self._residual_title()]), quantiles.html()]
        footer = "\n".join(self.footer()).replace("\t", " ")
        parts += [self.coefficient_block()._repr_html_(), self.smooths._repr_html_() if self.smooths else ""]
        parts.append(paragraphs([footer, *self.notes]))
        return f"<div>{''.join(parts)}</div>"

    def coefficient_block(self) -> Table:
        """The coefficients under R's title and headers."""
        table = self.coefficients
        aliased = table["estimate"].count(None)
        remark = f" ({aliased} not defined because of singularities)" if aliased else ""
        return Table(table.columns, f"Coefficients:{remark}", table.notes, _HEADERS | table.headers)

    def footer(self) -> list[str]:
        """The lines below the coefficients."""
        facts = {name: plain(value) for name, value in self.statistics.items()}
        df_residual = _count(facts["df_residual"])
        sigma = numbers.format_number(facts["sigma"], COEFFICIENT_DIGITS)
        lines = [
            f"Residual standard error: {sigma} on {df_residual} degrees of freedom",
            *self.missing_lines(),
        ]
        if not facts["df"]:
            return lines
        name = "R-squared" if facts["intercept"] else "R-squared (uncentred)"
        p_value = numbers.format_p_values([facts["p_value"]], COEFFICIENT_DIGITS)[0] or "NA"
        wald = "df_wald" in facts  # Under robust errors, with degrees of freedom of its own.
        return [
            *lines,
            f"Multiple {name}:  {_brief(facts['r_squared'])},\t"
            f"Adjusted {name}:  {_brief(facts['adj_r_squared'])} ",
            f"{'Wald ' * wald}F-statistic: {_brief(facts['statistic'])} on {_count(facts['df'])} and "
            f"{_count(facts['df_wald']) if wald else df_residual} DF,  p-value: {p_value}",
        ]

    def missing_lines(self) -> list[str]:
        """The line that counts the incomplete rows, if there were any."""
        dropped = self.statistics["n_missing"]
        if not dropped:
            return []
        counts = ", ".join(f"{visible(name)} {count}" for name, count in self.missing.items() if count)
        rows = "1 observation" if dropped == 1 else f"{dropped} observations"
        return [f"  ({rows} deleted due to missingness{': ' if counts else ''}{counts})"]

    def _residual_title(self) -> str:
        return "Weighted Residuals:" if self.statistics.get("weighted") else "Residuals:"

    def _quantile_cells(self) -> list[str]:
        values = [] if self.residual_quantiles is None else [float(q) for q in self.residual_quantiles]
        cells = numbers.format_zapped(values, COEFFICIENT_DIGITS, kept=COEFFICIENT_DIGITS + 1)
        return [cell or "NaN" for cell in cells]

    def _residual_lines(self) -> list[str]:
        if self.statistics["df_residual"] == 0:
            return [f"ALL {self.statistics['nobs']} residuals are 0: no residual degrees of freedom!"]
        rows = (QUANTILE_NAMES, self._quantile_cells())
        width = max(len(cell) for row in rows for cell in row)
        return ["".join(f"{cell:>{width}} " for cell in row) for row in rows]


def _count(value: float) -> str:
    return f"{value:.15g}"


def _brief(value: float | None) -> str:
    text = "NaN" if value is None else f"{value:.{COEFFICIENT_DIGITS}g}".replace("inf", "Inf")
    return text.rjust(COEFFICIENT_DIGITS + 1)


class Summaries(Table):
    """A table of several responses' coefficients, which prints as their summaries, as R's `summary.mlm`."""

    def __init__(self, columns: Mapping[str, Any], summaries: Mapping[str, Summary]) -> None:
        super().__init__(columns)
        self.summaries = summaries

    def __repr__(self) -> str:
        return "\n".join(f"Response {visible(name)} :\n{own!r}" for name, own in self.summaries.items())

    def _repr_html_(self) -> str:
        parts = (paragraphs([f"Response {name}"]) + own._repr_html_() for name, own in self.summaries.items())
        return f"<div>{''.join(parts)}</div>"
