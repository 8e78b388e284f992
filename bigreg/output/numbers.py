"""Numbers as R shows them. A null (None or NaN) comes back as None, for the caller to spell."""

import math
import sys
from collections.abc import Sequence

Numbers = Sequence[float | None]
Cells = list[str | None]

LEGEND = "Signif. codes:  0 ‘***’ 0.001 ‘**’ 0.01 ‘*’ 0.05 ‘.’ 0.1 ‘ ’ 1"  # noqa: RUF001
_STARS = ((0.001, "***"), (0.01, "** "), (0.05, "*  "), (0.1, ".  "))
_EPSILON = sys.float_info.epsilon


def format_numbers(values: Numbers, digits: int) -> Cells:
    """One notation and width for all `values`, in which each shows `digits` significant digits.

    Trailing zeros that all share are left out, and fixed notation wins unless it is wider.
    """
    finite = _finite(values)
    spec = _common_spec(finite, digits) if finite else ""
    cells = [_spell(value, spec) for value in values]
    # As in R, a null takes the room of "NA".
    width = max((len(cell or "NA") for cell in cells), default=0)
    return [cell and cell.rjust(width) for cell in cells]


def format_number(value: float | None, digits: int) -> str:
    """One number rounded to `digits` significant digits, with "NaN" for a null."""
    rounded = None if value is None else float(f"{value:.{digits}g}")
    return format_numbers([rounded], digits)[0] or "NaN"


def format_rounded(values: Numbers, decimals: int, digits: int) -> Cells:
    """Round to `decimals` places, and then show `digits` significant digits."""
    return format_numbers([value and round(value, decimals) for value in values], digits)


def format_zapped(values: Numbers, digits: int, kept: int) -> Cells:
    """Show `digits` significant digits after dropping what lies `kept` digits below the largest value."""
    largest = max(map(abs, _finite(values)), default=0)
    decimals = math.floor(max(0, kept - math.log10(largest)) + 0.5) if largest else kept
    return format_rounded(values, decimals, digits)


def format_estimates(values: Numbers, digits: int) -> Cells:
    """Estimates and their standard errors together, to the decimals that the smallest needs."""
    smallest = min((abs(value) for value in _finite(values) if value), default=1)
    return format_rounded(values, max(1, digits - 1 - math.floor(math.log10(smallest))), digits)


def format_p_values(values: Numbers, digits: int) -> Cells:
    """Like R's `format.pval`: small values apart from large ones, and a bound for those within rounding."""
    known = [value for value in values if value is not None and value >= _EPSILON]
    spelled: dict[float | None, str | None] = {}
    for group in ([p for p in known if p >= 1e-4], [p for p in known if p < 1e-4]):
        spelled.update(zip(group, format_numbers(group, digits), strict=True))
    # The bound gives up a digit, and then its space, to be no wider than its neighbours.
    room = max((len(cell or "") for cell in spelled.values()), default=None)
    if digits > 3 and (room is None or room >= 8):
        bound = "< 2.2e-16"
    else:
        bound = "< 2e-16" if room is not None and room > 6 else "<2e-16"
    return [bound if value is not None and value < _EPSILON else spelled.get(value) for value in values]


def stars(p_values: Numbers) -> list[str] | None:
    """The significance code of each p-value, or None if none is below 0.1."""
    if not any(p < 0.1 for p in _finite(p_values)):
        return None
    codes = [next((code for cut, code in _STARS if p is not None and p <= cut), "") for p in p_values]
    width = max(len(code.rstrip()) for code in codes)
    return [code[:width].ljust(width) for code in codes]


def _finite(values: Numbers) -> list[float]:
    return [value for value in values if value is not None and math.isfinite(value)]


def _spell(value: float | None, spec: str) -> str | None:
    if value is None or math.isnan(value):
        return None
    if math.isinf(value):
        return "Inf" if value > 0 else "-Inf"
    return format(value + 0.0, spec)  # Adding zero turns -0.0 into 0.0.


def _common_spec(values: Sequence[float], digits: int) -> str:
    before, after, significant, exponent_digits = 1, 0, 1, 2
    # The extremes settle what stands before the point. From the smallest up, the decimals are soon settled.
    for number, value in enumerate([min(values), max(values), *sorted(filter(None, values), key=abs)]):
        mantissa, _, power = f"{abs(value):.{digits - 1}e}".partition("e")
        needed = max(1, len(mantissa.replace(".", "").rstrip("0")))
        # 99999.2 to four digits is 1e+05, yet its fixed form has only five.
        whole = min(int(power) + 1, len(f"{abs(value):.{max(0, digits - int(power))}f}".partition(".")[0]))
        before = max(before, (value < 0) + max(1, whole))
        after = max(after, needed - 1 - int(power))
        significant = max(significant, needed)
        exponent_digits = max(exponent_digits, len(power) - 1)
        if number > 1 and significant == digits and after >= digits - 1 - int(power):
            break
    fixed_width = before + after + (after > 0)
    scientific_width = (min(values) < 0) + significant + (significant > 1) + 2 + exponent_digits
    return f".{after}f" if fixed_width <= scientific_width else f"{scientific_width}.{significant - 1}e"
