"""What the commands say about rows that they could not use."""

from collections.abc import Mapping
from typing import Any

import click

from bigreg.errors import DataError

_SHOWN = 5


def check_predicted(rows: int, counts: Any, name: str) -> None:
    """Refuse a result without a prediction, and otherwise say how many rows are null, and why."""
    null, reasons = rows - counts.nobs, []
    if counts.n_missing:
        reasons.append(_lacking(counts.n_missing, counts.missing))
    if other := null - counts.n_missing:
        reasons.append(f"{other:,} are outside the levels, cells or subset of the fit")
    if not counts.nobs:
        raise DataError(f"There are no usable rows in {name}: {' and '.join(reasons) or 'it is empty'}.")
    if null:
        _say(f"{null:,} of {rows:,} rows have no prediction: {' and '.join(reasons)}.")


def report_left_out(before: Any, after: Any) -> None:
    """Say how many of the rows that were added to a model lack a value."""
    if count := after.n_missing - before.n_missing:
        missing = {name: n - before.missing.get(name, 0) for name, n in after.missing.items()}
        _say(f"Of the new rows, {after.nobs - before.nobs:,} were added and {_lacking(count, missing)}.")


def _lacking(count: int, missing: Mapping[str, int]) -> str:
    worst = sorted(missing.items(), key=lambda item: -item[1])[:_SHOWN]
    return f"{count:,} lack a value ({', '.join(f'{name}: {n:,}' for name, n in worst if n)})"


def _say(message: str) -> None:
    from bigreg.output.text import visible_lines

    click.echo(visible_lines(message), err=True)
