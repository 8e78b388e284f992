"""Regression on data larger than memory, with R's answers.

The names below load on first use, so that importing bigreg, and `bigreg --help`, cost nothing.
"""

import importlib
from typing import TYPE_CHECKING, Any

from bigreg.errors import BigregError, DataError, FormulaError, ModelError, OptionError

if TYPE_CHECKING:
    from bigreg.api.fitting import gam as gam
    from bigreg.api.fitting import glm as glm
    from bigreg.api.fitting import glm_by as glm_by
    from bigreg.api.fitting import lm as lm
    from bigreg.api.fitting import lm_by as lm_by
    from bigreg.api.fitting import load as load
    from bigreg.api.fitting import rlm as rlm
    from bigreg.api.inspecting import inspect as inspect
    from bigreg.api.model import AbsorbedModel as AbsorbedModel
    from bigreg.api.model import AdditiveModel as AdditiveModel
    from bigreg.api.model import AutoregressiveModel as AutoregressiveModel
    from bigreg.api.model import GeneralisedModel as GeneralisedModel
    from bigreg.api.model import LinearModel as LinearModel
    from bigreg.api.model import Model as Model
    from bigreg.api.model import RobustModel as RobustModel
    from bigreg.api.validating import cv as cv
    from bigreg.engine import prune_cache as prune_cache
    from bigreg.errors import ConvergenceError as ConvergenceError
    from bigreg.errors import SeparationError as SeparationError
    from bigreg.interpretation.compare import compare as compare
    from bigreg.model.merging import merge as merge
    from bigreg.monitoring.describe import describe as describe
    from bigreg.output.table import Table as Table
    from bigreg.prediction.row_output import RowStream as RowStream
    from bigreg.scoring.report import ScoringReport as ScoringReport
    from bigreg.selection.comparing import anova as anova
    from bigreg.sources import scan as scan
    from bigreg.sources import split as split

__version__ = "0.2.0"

_MODULES = {
    "ConvergenceError": "errors",
    "SeparationError": "errors",
    "Model": "api.model",
    "LinearModel": "api.model",
    "GeneralisedModel": "api.model",
    "AdditiveModel": "api.model",
    "RobustModel": "api.model",
    "AbsorbedModel": "api.model",
    "AutoregressiveModel": "api.model",
    "lm": "api.fitting",
    "glm": "api.fitting",
    "gam": "api.fitting",
    "rlm": "api.fitting",
    "lm_by": "api.fitting",
    "glm_by": "api.fitting",
    "load": "api.fitting",
    "cv": "api.validating",
    "inspect": "api.inspecting",
    "describe": "monitoring.describe",
    "anova": "selection.comparing",
    "compare": "interpretation.compare",
    "merge": "model.merging",
    "RowStream": "prediction.row_output",
    "ScoringReport": "scoring.report",
    "Table": "output.table",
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
