"""The printed summary of a generalised linear model."""

from bigreg.output import numbers
from bigreg.output.summary import QUANTILE_NAMES, Summary
from bigreg.output.table import plain

_PARAMETERS = {"theta": "Theta", "theta_std_error": "Std. Err. of theta", "power": "Power"}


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
            *(
                f"{title}: {numbers.format_number(facts[name], 5)}"
                for name, title in _PARAMETERS.items()
                if facts.get(name) is not None
            ),
            "",
            f"Number of Fisher Scoring iterations: {facts['iterations']}",
        ]

    def _residual_title(self) -> str:
        return "Deviance Residuals:"

    def _residual_lines(self) -> list[str]:
        rows = (QUANTILE_NAMES, self._quantile_cells())
        width = max(len(cell) for row in rows for cell in row)
        return ["".join(f"{cell:>{width}}  " for cell in row) for row in rows]
