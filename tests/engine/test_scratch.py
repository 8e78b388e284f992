import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from engine_parts import disk_of

import bigreg
from bigreg.engine import ScratchError, ScratchFile


def test_arrays_come_back_whole_or_in_slices(tmp_path):
    table = np.random.default_rng(1).normal(size=(50, 3))
    records = np.array([(1, 2.5), (3, 4.5)], [("key", "i8"), ("sum", "f8")])
    arrays = [table, table.T, table[::2, 1], table > 0, table[:0], records] * 5
    file = ScratchFile(str(tmp_path))
    with ThreadPoolExecutor(4) as pool:
        places = list(pool.map(file.write, arrays))
        for array, back in zip(arrays, pool.map(file.read, places), strict=True):
            np.testing.assert_array_equal(back, array, strict=True)
    for array, stored in zip(arrays, places, strict=True):
        np.testing.assert_array_equal(file.read(stored, 1, 30), array[1:30], strict=True)
    assert os.listdir(tmp_path) == []


def test_a_full_disk_is_explained_and_leaves_the_file_usable(tmp_path):
    file = ScratchFile(str(tmp_path))
    first = file.write(np.arange(10))
    with disk_of(4096), pytest.raises(ScratchError, match=f"{tmp_path}: File too large.*scratch="):
        file.write(np.zeros(1000))
    second = file.write(np.arange(3))
    assert [file.read(first).sum(), file.read(second).sum()] == [45, 3]


@pytest.mark.parametrize("folder", ["no/such/folder", "s3://bucket/tmp", 3, ""])
def test_scratch_must_be_a_folder(folder):
    with pytest.raises(bigreg.OptionError, match="scratch must be"):
        bigreg.lm("y ~ x", {"y": [1, 2, 4], "x": [1, 2, 3]}, scratch=folder)
