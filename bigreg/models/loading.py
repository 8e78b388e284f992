"""Reading a saved model."""

import importlib
import pkgutil

from bigreg import models, storage
from bigreg.errors import ModelError
from bigreg.models.base import Model


def load(path: storage.PathLike) -> Model:
    """Read a model that `save` wrote. A damaged file, or one from a newer bigreg, is refused."""
    # A record can be read once the module that defines it has been imported.
    for module in pkgutil.iter_modules(models.__path__, "bigreg.models."):
        importlib.import_module(module.name)
    model = storage.read(path, "model")
    if not isinstance(model, Model):
        raise ModelError(f"{path} holds no model.")
    return model
