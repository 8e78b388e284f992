"""Regression on data larger than memory, with R's answers.

The names below load on first use, so that importing bigreg, and `bigreg --help`, cost nothing.
"""

import importlib
from typing import TYPE_CHECKING, Any

from bigreg.errors import BigregError, DataError, FormulaError, ModelError, OptionError

if TYPE_CHECKING:
    from bigreg.engine import prune_cache as prune_cache
    from bigreg.errors import ConvergenceError as ConvergenceError
    from bigreg.errors import SeparationError as SeparationError
    from bigreg.models.absorbed import AbsorbedModel as AbsorbedModel
    from bigreg.models.autoregressive import AutoregressiveModel as AutoregressiveModel
    from bigreg.models.base import Model as Model
    from bigreg.models.by_group import lm_by as lm_by
    from bigreg.models.comparing import anova as anova
    from bigreg.models.cv import cv as cv
    from bigreg.models.glm import GeneralisedModel as GeneralisedModel
    from bigreg.models.glm import glm as glm
    from bigreg.models.inspecting import inspect as inspect
    from bigreg.models.linear import LinearModel as LinearModel
    from bigreg.models.lm import lm as lm
    from bigreg.models.loading import load as load
    from bigreg.models.merging import merge as merge
    from bigreg.models.rlm import RobustModel as RobustModel
    from bigreg.models.rlm import rlm as rlm
    from bigreg.models.row_output import CheckedOutput as CheckedOutput
    from bigreg.models.row_output import RowStream as RowStream
    from bigreg.output.table import Table as Table
    from bigreg.sources import scan as scan
    from bigreg.sources import split as split

__version__ = "0.1.0"

_MODULES = {
    "ConvergenceError": "errors",
    "SeparationError": "errors",
    "GeneralisedModel": "models.glm",
    "RobustModel": "models.rlm",
    "glm": "models.glm",
    "rlm": "models.rlm",
    "AbsorbedModel": "models.absorbed",
    "AutoregressiveModel": "models.autoregressive",
    "LinearModel": "models.linear",
    "Model": "models.base",
    "CheckedOutput": "models.row_output",
    "RowStream": "models.row_output",
    "Table": "output.table",
    "inspect": "models.inspecting",
    "lm": "models.lm",
    "anova": "models.comparing",
    "cv": "models.cv",
    "lm_by": "models.by_group",
    "merge": "models.merging",
    "load": "models.loading",
    "prune_cache": "engine",
    "scan": "sources",
    "split": "sources",
}
__all__ = ["BigregError", "DataError", "FormulaError", "ModelError", "OptionError"]
__all__ += _MODULES


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'bigreg' has no attribute {name!r}")
    return getattr(importlib.import_module(f"bigreg.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
