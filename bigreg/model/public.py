"""The boundary of the public API: what every fitting function and method does before its work."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, get_args

from bigreg.engine import single_threaded_blas
from bigreg.errors import OptionError, suggestion
from bigreg.model.parts import Part

P = ParamSpec("P")
T = TypeVar("T")

# Arguments of other libraries, or of other functions here, and what to do instead.
_HABITS = {
    **dict.fromkeys(["family", "link"], "use bigreg.glm"),
    **dict.fromkeys(["psi", "M"], "use bigreg.rlm"),
    **dict.fromkeys(["offset", "exposure"], "put offset(...) in the formula"),
    **dict.fromkeys(["cluster", "clusters", "groups", "cov_kwds"], "use cluster_by="),
    **dict.fromkeys(["cov_type", "robust", "se_type"], 'use vcov=, such as "HC1", or cluster_by='),
    **dict.fromkeys(["vcov", "cluster_by"], "ask a model that has those errors, as with_vcov() gives it"),
    **dict.fromkeys(["newdata", "exog", "new_data"], "give the rows as data"),
    **dict.fromkeys(["na_action", "missing"], "incomplete rows are always left out, and counted"),
    **dict.fromkeys(["chunksize", "chunk_size"], "batches are sized for you, and memory= sets the budget"),
    **dict.fromkeys(["sample_weight", "var_weights"], "use weights="),
    **dict.fromkeys(["alpha", "conf_level"], "give the confidence as level=, such as 0.95"),
    **dict.fromkeys(["maxit", "maxiter"], "use max_iterations="),
    **dict.fromkeys(["fixef", "absorb"], "name the effects after a |, as in y ~ x | firm"),
    "by": "use bigreg.lm_by",
    "typ": "use type=",
    "type": 'for a glm\'s linear predictor use predict(scale="link")',
}


def public(*needs: Part) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Mark a public function. If it `needs` parts, it is a method, and refuses a model that lacks one.

    An unknown argument gets a message that lists the known ones. BLAS is held to one thread, so that no
    result depends on the number of cores.
    """

    def mark(function: Callable[P, T]) -> Callable[P, T]:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> T:
            if needs:
                args[0].estimate.require(function.__name__, *needs)
            for name in kwargs:
                if name not in (known := _arguments(function)):
                    ending = f"; {_HABITS[name]}." if name in _HABITS else suggestion(name, known, shown=30)
                    raise OptionError(f"{function.__name__} has no option {name!r}{ending}")
            with single_threaded_blas():
                return function(*args, **kwargs)

        return call

    return mark


@functools.cache
def _arguments(function: Callable[..., Any]) -> list[str]:
    """Those that can be given by name. `**options` stands for the keys of its TypedDict."""
    names = []
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            names += get_args(parameter.annotation)[0].__annotations__
        elif parameter.kind is not parameter.VAR_POSITIONAL and name not in ("self", "model"):
            names.append(name)
    return names
