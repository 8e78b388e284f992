import gc
import logging
import math
import os

# Tests get two threads on any machine, unless they ask for more.
os.environ["DASK_NUM_WORKERS"] = "2"
# The oracles' sums would depend on the cores too, and BLAS's threads spin while other tests have those.
os.environ["OPENBLAS_NUM_THREADS"] = "1"
# Some tests run the command with a limit on file size, under which Python would cache truncated bytecode.
os.environ["PYTHONDONTWRITEBYTECODE"] = "1"

import pytest

from bigreg.kernels import compiler
from bigreg.kernels.route import route

# Or the clock would decide in which test short loops are no longer interpreted.
compiler._LoopKernel.spent = math.inf
gc.set_threshold(50_000)


def pytest_collection_finish():
    """Libraries and tests live to the end, so the collector need not look through them again and again."""
    gc.collect()
    gc.freeze()


def pytest_runtest_teardown():
    logging.getLogger("bigreg").setLevel(logging.NOTSET)  # The command's -q and -v set it for the process.


@pytest.fixture
def passes(caplog):
    """A function that gives the number of passes over data since it was last called."""
    caplog.set_level(logging.INFO, logger="bigreg.engine")

    def count():
        records = [record for record in caplog.records if record.name == "bigreg.engine"]
        caplog.clear()
        return sum(record.getMessage().startswith("pass") for record in records)

    return count


@pytest.fixture
def compiled(monkeypatch):
    """Every pass, on any scheduler, and every direct call takes the compiled route."""
    monkeypatch.setattr("bigreg.engine.planning.SMALL_JOB", -1)
    monkeypatch.setattr("bigreg.linalg.block_qr._SMALL_WORK", 0)  # Or small batches would meet no kernel.
    with route(True):
        yield


@pytest.fixture(params=["dense", "compiled"])
def either_route(request):
    """Runs a test on both routes."""
    if request.param == "compiled":
        request.getfixturevalue("compiled")


def pytest_make_parametrize_id(val, argname):
    """Bytes stay out of ids: gzip stamps them with the time, and parallel workers must agree on every id."""
    return argname if isinstance(val, bytes) else None
