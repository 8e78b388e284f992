"""Values through the model file's encoding."""

import json

from bigreg.storage import schema
from bigreg.storage.codec import decode, encode


def encoded(value):
    """Its JSON, and its arrays."""
    arrays = []
    return json.dumps(encode(value, arrays, schema.record)), arrays


def encoded_and_decoded(value):
    text, arrays = encoded(value)
    return decode(json.loads(text), lambda name: arrays[int(name.removesuffix(".npy"))], schema.build)
