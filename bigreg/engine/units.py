"""Sizes and durations as users write them."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from typing import Any

from bigreg.errors import OptionError


def parse_bytes(option: str, value: object) -> int:
    import dask.utils

    refusal = f"{option} must be a size such as '2GB' or a number of bytes"
    return int(_quantity(dask.utils.parse_bytes, value, refusal))


def parse_seconds(option: str, value: object) -> float:
    import dask.utils

    unit: Any = not isinstance(value, str) and "seconds"  # A bare "30" could mean days.
    refusal = f"{option} must be a duration with a unit, such as '30d' or '12h'"
    return _quantity(lambda given: dask.utils.parse_timedelta(given, unit), value, refusal)


def format_bytes(size: float) -> str:
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size:.0f} bytes"


def _quantity(parse: Callable[[Any], float], value: object, refusal: str) -> float:
    # dask puts a 1 before text that starts with no digit, so that ".5d" would be 1.5 days.
    with suppress(ValueError, KeyError, OverflowError):
        if re.match(r"\.?\d", text := str(value).strip()):
            return parse(value if isinstance(value, timedelta) else f"0{text}")
    raise OptionError(f"{refusal}, not {value!r}.")
