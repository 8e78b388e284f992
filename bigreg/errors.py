"""The errors that a user can cause, and the wording that they share."""

import difflib
import importlib
from collections.abc import Collection, Hashable, Iterable
from types import ModuleType

from bigreg.sanitize import safe_message


class BigregError(Exception):
    """A fault in the call, the data or the model. The message says where, what, and how to mend it."""

    def __init__(self, message: object = "") -> None:
        super().__init__(safe_message(str(message)))


class FormulaError(BigregError):
    """A formula or an expression cannot be understood."""


class DataError(BigregError):
    """The data cannot be read, or holds values that a model cannot use."""


class ModelError(BigregError):
    """The model cannot be fitted, stored, or asked this question."""


class ConvergenceError(ModelError):
    """The iterations of a fit did not settle."""


class SeparationError(ConvergenceError):
    """Some outcomes are predicted perfectly, so the likelihood has no maximum at finite coefficients."""


class OptionError(BigregError):
    """An argument has a value that it cannot take."""


def suggestion(name: str, known: Iterable[str], shown: int = 8) -> str:
    """The end of a sentence about an unknown name: the near match, or else what there is."""
    names = list(known)
    by_lower = {other.lower(): other for other in names}
    if close := difflib.get_close_matches(name.lower(), by_lower, n=1):
        return f"; did you mean {by_lower[close[0]]!r}?"
    if not names:
        return "."
    more = f" and {len(names) - shown:,} more" if len(names) > shown else ""
    return f"; there are {', '.join(map(repr, names[:shown]))}{more}."


def check_choice(option: str, value: object, choices: Collection[object]) -> None:
    """Refuse a value of `option` that is not among `choices`."""
    if not isinstance(value, Hashable) or value not in list(choices):
        raise OptionError(f"{option} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say what to install."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise BigregError(
            f"{purpose} needs {package}: run `pip install {package}`, or install bigreg's [{extra}] extra."
        ) from error
