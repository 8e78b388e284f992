import pickle

import numpy as np
import pytest

from bigreg.kernels.numbering import KeyIndex


@pytest.mark.parametrize("stride", [1, 1000, 2**40, 0x9E3779B97F4A7C15])
def test_keys_are_numbered_as_they_are_met_and_found_again(stride):
    keys = np.random.default_rng(3).integers(9000, size=20_000).astype(np.uint64) * np.uint64(stride)
    index, wanted = KeyIndex(), {}
    assert index.find(keys[:2]).tolist() == [-1, -1]
    for part in np.split(keys[:12_000], [0, 1, 500, 9000]):
        assert index.number(part).tolist() == [wanted.setdefault(key, len(wanted)) for key in part.tolist()]
    assert index.keys.tolist() == list(wanted)
    assert pickle.loads(pickle.dumps(index)).find(keys).tolist() == [wanted.get(k, -1) for k in keys.tolist()]


def test_close_keys_may_be_joined_by_far_ones():
    index = KeyIndex(np.arange(5000, 9000, dtype=np.uint64))
    others = np.array([5000 + 2**20, 4999, 2**63 + 5001, 5001], np.uint64)
    assert index.find(others).tolist() == [-1, -1, -1, 1]
    assert index.number(others[:2]).tolist() == [4000, 4001]
    assert index.number(others).tolist() == index.find(others).tolist() == [4000, 4001, 4002, 1]
