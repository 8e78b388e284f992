"""Dates and timestamps: days and seconds since 1970, as in R, and their parts in the calendar.

A timestamp's parts are those of its column's time zone. One without a zone is read as it stands.
"""

import re
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime, timedelta
from typing import cast

import numpy as np
import pyarrow as pa

from bigreg.arrays import from_numpy
from bigreg.expressions.arrow import encode_numbers, read_numbers
from bigreg.expressions.calls import function
from bigreg.expressions.canonical import as_python, nanoseconds
from bigreg.expressions.levels import Order
from bigreg.expressions.vectors import KIND_WORDS, SECONDS_A_DAY, Misuse, Vector, all_fixed, numbers, recode

_MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)
_WEEKDAYS = ("Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday")
SECONDS = {"secs": 1, "mins": 60, "hours": 3600, "days": SECONDS_A_DAY, "weeks": 7 * SECONDS_A_DAY}
_EPOCH = datetime(1970, 1, 1)


def _shift_zone(seconds: np.ndarray, zone: str | None, to_local: bool) -> np.ndarray:
    """Seconds on the clocks of `zone` from seconds since 1970, or the reverse."""
    if zone in (None, "", "UTC"):
        return seconds
    import pyarrow.compute as pc

    whole = np.where(np.abs(seconds) < 1e12, np.floor(seconds), 0).astype(np.int64)
    try:
        if to_local:
            shifted = pc.local_timestamp(from_numpy(whole, pa.timestamp("s", zone)))
        else:
            clock = from_numpy(whole, pa.timestamp("s"))
            shifted = pc.assume_timezone(clock, zone, ambiguous="earliest", nonexistent="latest")
    except pa.ArrowInvalid:
        raise Misuse(f"{zone!r} is not a known time zone.") from None
    return seconds + (np.asarray(read_numbers(shifted.view(pa.int64()))) - whole)


def _clock_seconds(x: Vector) -> np.ndarray:
    if x.kind == "text":
        x = as_timestamp(x)
    if x.kind not in ("date", "time"):
        raise Misuse(f"{x.text} is {KIND_WORDS[x.kind]}, but dates or timestamps are needed here.")
    return numbers(x) * SECONDS_A_DAY if x.kind == "date" else _shift_zone(numbers(x), x.zone, to_local=True)


def _by_day(x: Vector, part: Callable[[np.ndarray], np.ndarray]) -> Vector:
    """A part of the calendar, worked out once for each day that occurs."""
    days = encode_numbers(Vector(np.floor(_clock_seconds(x) / SECONDS_A_DAY)))
    distinct = np.array(days.levels, np.float64)
    parts = np.where(np.isfinite(distinct), part(distinct.astype(np.int64).view("M8[D]")), np.nan)
    return Vector(days.lookup(parts, np.nan), fixed=x.fixed, whole=True)


def _since(days: np.ndarray, unit: str, start: str) -> np.ndarray:
    return (days.astype(f"M8[{unit}]") - days.astype(f"M8[{start}]")).astype(np.int64)


def _named(number: Vector, names: tuple[str, ...], abbreviate: bool, ordered: bool) -> Vector:
    """Number 1 becomes the first name: an ordered factor as in lubridate, or text as in base R."""
    levels = tuple(name[:3] if abbreviate else name for name in names)
    text = Vector(np.nan_to_num(number.data).astype(np.intp) - 1, "text", number.fixed, levels=levels)
    return replace(text, kind="factor", order=Order(levels, complete=True), ordered=True) if ordered else text


@function("year")
def year(x: Vector) -> Vector:
    return _by_day(x, lambda days: days.astype("M8[Y]").astype(np.int64) + 1970)


@function("quarter")
def quarter(x: Vector) -> Vector:
    return _by_day(x, lambda days: _since(days, "M", "Y") // 3 + 1)


@function("month")
def month(x: Vector, label: bool = False, abbr: bool = True) -> Vector:
    number = _by_day(x, lambda days: _since(days, "M", "Y") + 1)
    return _named(number, _MONTHS, abbr, ordered=True) if label else number


@function("day", "mday")
def day_of_month(x: Vector) -> Vector:
    return _by_day(x, lambda days: _since(days, "D", "M") + 1)


@function("yday")
def day_of_year(x: Vector) -> Vector:
    return _by_day(x, lambda days: _since(days, "D", "Y") + 1)


@function("week")
def week(x: Vector) -> Vector:
    return _by_day(x, lambda days: _since(days, "D", "Y") // 7 + 1)


@function("wday")
def day_of_week(x: Vector, label: bool = False, abbr: bool = True, week_start: int = 7) -> Vector:
    """Sunday is 1, unless `week_start` is 1 for Monday. 1970 began on a Thursday."""
    first = week_start % 7
    number = _by_day(x, lambda days: (days.astype(np.int64) + 4 - first) % 7 + 1)
    return _named(number, _WEEKDAYS[first:] + _WEEKDAYS[:first], abbr, ordered=True) if label else number


@function("months")
def months(x: Vector, abbreviate: bool = False) -> Vector:
    return _named(month(x), _MONTHS, abbreviate, ordered=False)


@function("weekdays")
def weekdays(x: Vector, abbreviate: bool = False) -> Vector:
    return _named(day_of_week(x), _WEEKDAYS, abbreviate, ordered=False)


def _on_the_clock(x: Vector, unit: int, cycle: int) -> Vector:
    count = np.floor(_clock_seconds(x) / unit)
    return Vector(count - cycle * np.floor(count / cycle), fixed=x.fixed, whole=True)


@function("hour")
def hour(x: Vector) -> Vector:
    return _on_the_clock(x, 3600, 24)


@function("minute")
def minute(x: Vector) -> Vector:
    return _on_the_clock(x, 60, 60)


@function("second")
def second(x: Vector) -> Vector:
    return Vector(_clock_seconds(x) % 60, fixed=x.fixed)


@function("format", "strftime")
def format_time(x: Vector, format: str | None = None) -> Vector:
    pattern = format or ("%Y-%m-%d" if x.kind == "date" else "%Y-%m-%d %H:%M:%S")
    fields = set(re.findall("%(.?)", pattern))
    if unknown := fields - set("aAbBdeFGHIjmMpRSTuUVwWyY%"):
        raise Misuse(f"format() cannot write %{min(unknown)}.")
    # Rows that agree down to the finest field are written once.
    finest = (seconds for letters, seconds in (("ST", 1), ("MR", 60), ("HIp", 3600)) if fields & set(letters))
    unit = next(finest, SECONDS_A_DAY)
    ticks = encode_numbers(Vector(np.floor(_clock_seconds(x) / unit)))
    try:
        moments = [_EPOCH + timedelta(seconds=tick * unit) for tick in np.array(ticks.levels).tolist()]
    except OverflowError:
        raise Misuse(f"{x.text} holds a date outside the years 1 to 9999.") from None
    return recode(Vector(ticks.data, "text", x.fixed), [moment.strftime(pattern) for moment in moments])


def time_labels(x: Vector) -> Vector:
    """Dates or times as text, with any fraction of a second, and a mark on the hour that clocks repeat."""
    if x.clock is None:
        return format_time(x)
    seconds = np.where(x.missing(), np.nan, x.clock[0])
    text = format_time(replace(x, data=seconds))
    local = _shift_zone(seconds, x.zone, to_local=True)
    if (again := _shift_zone(local, x.zone, to_local=False) < seconds).any() or x.clock[1].any():
        joint = (2 * text.data.astype(np.int64) + again) * 10**9 + x.clock[1]
        pairs, labels = encode_numbers(Vector(joint, whole=True)), list[str | None]()
        for code, past in (divmod(pair, 10**9) for pair in cast(tuple[int, ...], pairs.levels)):
            ending = f".{past:09d}".rstrip("0").removesuffix(".") + " (repeated)" * (code % 2)
            labels.append(None if code < 0 else f"{text.levels[code // 2]}{ending}")
        return recode(Vector(pairs.data, "text", x.fixed), labels)
    return text


@function("epoch_ns")
def epoch_ns(x: Vector) -> Vector:
    """The nanoseconds since 1970, unrounded. A computed time is taken to the microsecond."""
    x = as_timestamp(x)
    seconds, past = x.clock or _split_seconds(x.data)
    exact = nanoseconds(seconds, past)
    exact = exact if exact.ndim == 1 else as_python(exact)
    return Vector(np.where(x.missing(), np.nan, exact.astype(float)), fixed=x.fixed, whole=True, exact=exact)


def _split_seconds(seconds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    whole, past = np.divmod(np.rint(np.nan_to_num(seconds) * 1e6).astype(np.int64), 10**6)
    return whole, past * 1000


@function("as.POSIXct", "as_datetime", "ymd_hms")
def as_timestamp(x: Vector, tz: str | None = None, format: str | None = None) -> Vector:
    if x.textual:
        seconds = x.lookup([_parse(str(level), format, tz, x.fixed) for level in x.levels], np.nan)
    else:
        seconds = numbers(x) * (SECONDS_A_DAY if x.kind == "date" else 1)
    clock = x.clock
    if x.textual and x.fixed:  # Python's parser stops at microseconds.
        digits = [re.search(r":\d\d\.\d{6}(\d{1,3})", str(level)) for level in x.levels]
        whole, past = _split_seconds(seconds)
        clock = whole, past + x.lookup([int(found[1].ljust(3, "0")) if found else 0 for found in digits], 0)
        seconds = np.where(np.isnan(seconds), np.nan, clock[0] + clock[1] / 10**9)
    return Vector(seconds, "time", x.fixed, zone=tz or x.zone, clock=clock)


def _parse(text: str, pattern: str | None, zone: str | None, strict: bool) -> float:
    """Seconds since 1970. In a column, text that is no date is missing, as in R."""
    try:
        moment = (
            datetime.strptime(text, pattern) if pattern else datetime.fromisoformat(text.replace("/", "-"))
        )
    except (ValueError, re.error):
        if strict:
            raise Misuse(f"{text!r} is not a date; write it as 2024-01-31 or 2024-01-31 13:45:00.") from None
        return np.nan
    if moment.tzinfo:
        return moment.timestamp()
    return _shift_zone(np.array([(moment - _EPOCH).total_seconds()]), zone, to_local=False).item()


@function("as.Date", "as_date", "date", "ymd")
def as_date(x: Vector, format: str | None = None, *, origin: str = "1970-01-01") -> Vector:
    if x.kind == "number":
        return Vector(numbers(x) + _parse(origin, None, None, True) / SECONDS_A_DAY, "date", x.fixed)
    seconds = _clock_seconds(as_timestamp(x, format=format) if x.textual else x)
    return Vector(np.floor(seconds / SECONDS_A_DAY), "date", x.fixed)


@function("difftime")
def difftime(time1: Vector, time2: Vector, *, units: str) -> Vector:
    """The time between two dates. `units` is required, as R would choose it from the data."""
    known = [seconds for name, seconds in SECONDS.items() if name.startswith(units)]
    if len(known) != 1:
        raise Misuse(f"The units of difftime() must be one of {', '.join(SECONDS)}.")
    fixed = all_fixed(time1, time2)
    later, earlier = (as_timestamp(x).data for x in as_same_time(time1, time2))
    return Vector((later - earlier) / known[0], fixed=fixed)


def as_same_time(left: Vector, right: Vector) -> tuple[Vector, Vector]:
    """Two operands as one kind of time: text is read as the other's, and a date becomes its midnight."""

    def convert(x: Vector, other: Vector) -> Vector:
        if other.kind == "date" and x.textual:
            return replace(as_date(x), expr=x.expr)
        if other.kind == "time" and x.textual:
            return replace(as_timestamp(x, other.zone), expr=x.expr)
        if other.kind == "time" and x.kind == "date":
            midnight = _shift_zone(_clock_seconds(x), other.zone, to_local=False)
            return replace(x, data=midnight, kind="time", zone=other.zone, clock=_split_seconds(midnight))
        return x

    return convert(left, right), convert(right, left)
