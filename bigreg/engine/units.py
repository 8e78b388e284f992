"""Sizes and durations as users write them."""

import math
import numbers
import re
from datetime import timedelta

from bigreg.errors import OptionError

_BYTES = {"": 1, "b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", start=1)
    for suffix, base in (("", 1000), ("b", 1000), ("ib", 1024))
}
_SECONDS = {
    spelling: seconds
    for name, seconds in {"second": 1, "minute": 60, "hour": 3600, "day": 86400, "week": 604800}.items()
    for spelling in (name[0], name, name + "s")
}


def parse_bytes(option: str, value: object) -> int:
    size = _quantity(value, _BYTES)
    if size is None:
        raise OptionError(f"{option} must be a size such as '2GB' or a number of bytes, not {value!r}.")
    return int(size)


def parse_seconds(option: str, value: object) -> float:
    seconds = _quantity(value.total_seconds() if isinstance(value, timedelta) else value, _SECONDS)
    if seconds is None:
        raise OptionError(f"{option} must be a duration with a unit, such as '30d' or '12h', not {value!r}.")
    return seconds


def format_bytes(size: float) -> str:
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size:.0f} bytes"


def _quantity(value: object, units: dict[str, int]) -> float | None:
    if isinstance(value, str):
        match = re.fullmatch(r"(\d{1,18}\.?\d*|\.\d+) *([a-z]*)", value.strip().lower())
        value = float(match[1]) * units[match[2]] if match and match[2] in units else None
    if isinstance(value, numbers.Real) and not isinstance(value, bool) and 0 <= float(value) < math.inf:
        return float(value)
    return None
