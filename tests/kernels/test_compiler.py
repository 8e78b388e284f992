"""Kernels compile once, wherever they are installed, and take any columns."""

import gc
import os
import pty
import subprocess
import sys

import numpy as np
import pytest

from bigreg.kernels import columns, compiler
from bigreg.kernels.columns import (
    checked_codes,
    code_columns,
    codes_of,
    double_columns,
    doubles_of,
    number_columns,
    read_numbers,
)

PROGRAM = """
import sys
from bigreg.kernels.compiler import kernel

@kernel
def twice(x: float) -> float:
    return 2 * x

assert "numba" not in sys.modules
print(twice(21))
"""


def started(folder, stderr=None, **variables):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    command = [sys.executable, folder / "program.py"]
    return subprocess.Popen(command, env=environment | variables, stdout=subprocess.PIPE, stderr=stderr)


def test_processes_that_start_together_share_a_cache_and_only_they_say_that_they_compile(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    screen, terminal = pty.openpty()
    for count, announced in [(2, True), (1, False)]:
        processes = [started(tmp_path, terminal) for _ in range(count)]
        assert [process.communicate()[0] for process in processes] == [b"42.0\n"] * count
        os.write(terminal, b"#")
        shown = b""
        while not shown.endswith(b"#"):
            shown += os.read(screen, 1000)
        assert (b"Compiling" in shown) == announced
    os.close(screen)
    os.close(terminal)


def test_no_folder_for_the_cache_is_needed(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    (blocked := tmp_path / "__pycache__").touch()  # A file in a folder's place stops even root.
    process = started(tmp_path, HOME=str(blocked), XDG_CACHE_HOME=str(blocked))
    assert process.communicate()[0] == b"42.0\n"


@pytest.mark.parametrize("dtype", ["f8", "f4", "f2", "i8", "i4", "i1", "u8", "u4", "?", ">f8"])
def test_columns_of_any_type_and_stride_are_read(dtype):
    values = (np.arange(40) % 7).astype(dtype)
    columns, out = number_columns([values[:20], values[::2]], 20), np.empty(9)
    for place, expected in enumerate([values[3:12], values[6:24:2]]):
        read_numbers(columns, place, 3, 0.5, out)
        assert out.tolist() == (expected.astype(float) - 0.5).tolist()


def test_a_table_keeps_its_columns_alive():
    doubles, codes = double_columns([np.arange(99)], 99), code_columns([np.arange(99, dtype="i1")], [99], 99)
    gc.collect()
    np.full((2, 99), -1.0)
    assert doubles_of(doubles, 0).tolist() == codes_of(codes, 0).tolist() == list(range(99))


def test_an_interpreted_kernel_reads_columns_after_others_were_compiled(monkeypatch):
    assert columns._pointer._numba_type_  # As compiling any kernel that reads columns does.
    monkeypatch.setattr(doubles_of, "_compiled", None)
    monkeypatch.setattr(compiler._LoopKernel, "spent", 0.0)
    assert doubles_of(double_columns([np.arange(3)], 3), 0).tolist() == [0, 1, 2]


@pytest.mark.parametrize("codes", [[0, 3], [-1, 2]])
def test_codes_out_of_range_are_refused(codes):
    with pytest.raises(IndexError, match="3 levels"):
        checked_codes(np.array(codes, np.int8), 3)


def test_a_short_column_is_refused():
    with pytest.raises(IndexError, match="3 rows"):
        number_columns([np.zeros(3), np.zeros(2)], 3)
