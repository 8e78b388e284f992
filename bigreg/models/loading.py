"""Reading a saved model."""

import pkgutil
from itertools import chain

from bigreg import models, storage
from bigreg.errors import ModelError
from bigreg.models.base import Model


def load(path: storage.PathLike) -> Model:
    """Read a model that `save` wrote. A damaged file, or one from a newer bigreg, is refused."""
    others = (module.name for module in pkgutil.iter_modules(models.__path__, "bigreg.models."))
    model = storage.read(path, "model", chain(["bigreg.models.linear"], others))
    if not isinstance(model, Model):
        raise ModelError(f"{path} holds no model.")
    return model
