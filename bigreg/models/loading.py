"""Reading a saved model."""

from bigreg import storage
from bigreg.errors import ModelError
from bigreg.models import linear  # noqa: F401  (A record can be read once its module is imported.)
from bigreg.models.base import Model


def load(path: storage.PathLike) -> Model:
    """Read a model that `save` wrote. A damaged file, or one from a newer bigreg, is refused."""
    model = storage.read(path, "model")
    if not isinstance(model, Model):
        raise ModelError(f"{path} holds no model.")
    return model
