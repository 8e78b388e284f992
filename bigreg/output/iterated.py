"""The printed summaries of generalised linear and robust fits, and the headers of their tables."""

from bigreg.output import numbers
from bigreg.output.summary import QUANTILE_NAMES, Summary
from bigreg.output.table import COEFFICIENT_DIGITS, Table, plain

_HEADERS = {
    "df": "Df",
    "deviance": "Deviance",
    "df_residual": "Resid. Df",
    "residual_deviance": "Resid. Dev",
    "aic": "AIC",
    "step": "Step",
    "size": "Terms",
    "criterion": "Criterion",
}
DEVIANCE_HEADERS = {  # By the kind of test.
    "chisq": _HEADERS | {"statistic": "LR Chisq", "p_value": "Pr(>Chi)"},
    "f": _HEADERS | {"statistic": "F", "p_value": "Pr(>F)"},
}


class GlmSummary(Summary):
    """Prints as R's `summary.glm` does."""

    def footer(self) -> list[str]:
        facts = {name: plain(value) for name, value in self.statistics.items()}
        dispersion = numbers.format_number(facts["dispersion"], 7)
        deviances = numbers.format_numbers([facts["null_deviance"], facts["deviance"]], 5)
        degrees = [str(facts["df_null"]), str(facts["df_residual"])]
        width, digits = max(len(cell or "NaN") for cell in deviances), max(map(len, degrees))
        return [
            f"(Dispersion parameter for {facts['family']} family taken to be {dispersion})",
            "",
            *(
                f"{name:>8} deviance: {deviance or 'NaN':>{width}}  on {df:>{digits}}  degrees of freedom"
                for name, deviance, df in zip(("Null", "Residual"), deviances, degrees, strict=True)
            ),
            *self.missing_lines(),
            f"AIC: {numbers.format_numbers([facts['aic']], 5)[0] or 'NA'}",
            "",
            f"Number of Fisher Scoring iterations: {facts['iterations']}",
        ]

    def _residual_title(self) -> str:
        return "Deviance Residuals:"

    def _residual_lines(self) -> list[str]:
        rows = (QUANTILE_NAMES, self._quantile_cells())
        width = max(len(cell) for row in rows for cell in row)
        return ["".join(f"{cell:>{width}}  " for cell in row) for row in rows]


class RlmSummary(Summary):
    """Prints what MASS's `summary.rlm` does, in the layout of the other summaries and with p-values."""

    def coefficient_block(self) -> Table:
        table = super().coefficient_block()
        return Table(table.columns, table.title, table.notes, table.headers | {"estimate": "Value"})

    def footer(self) -> list[str]:
        scale, df = (
            numbers.format_number(self.statistics["sigma"], COEFFICIENT_DIGITS),
            self.statistics["df_residual"],
        )
        return [f"Residual standard error: {scale} on {df} degrees of freedom", *self.missing_lines()]
