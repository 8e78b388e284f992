"""Reading a saved model."""

import pkgutil
from itertools import chain

from bigreg import models, storage
from bigreg.errors import ModelError
from bigreg.models.base import Model


def load(path: storage.PathLike) -> Model:
    """Read a model that `save` wrote. A damaged file, or one from a newer bigreg, is refused."""
    # Modules are imported until the file's records are defined, so the usual ones come first.
    names = chain(["linear", "glm"], (module.name for module in pkgutil.iter_modules(models.__path__)))
    model = storage.read(path, "model", (f"bigreg.models.{name}" for name in names))
    if not isinstance(model, Model):
        raise ModelError(f"{path} holds no model.")
    return model
