"""The limits of the machine, and sizes and durations as users write them."""

from datetime import timedelta

import dask
import numpy as np
import psutil
import pytest

from bigreg.engine import budget
from bigreg.engine.units import parse_bytes, parse_seconds
from bigreg.errors import OptionError

SYSTEMD = {
    "own": "0::/jobs.slice/fit.service\n",
    "jobs.slice/cpu.max": "50000 100000\n",
    "jobs.slice/memory.max": "max\n",
    "jobs.slice/fit.service/cpu.max": "max 100000\n",
    "jobs.slice/fit.service/memory.max": "600000000\n",
}
SLURM = {
    "own": "4:memory:/slurm/job_7/step_0\n2:cpu,cpuacct:/slurm/job_7\n1:name=systemd:/\n",
    "memory/slurm/job_7/memory.limit_in_bytes": "600000000\n",
    "memory/slurm/job_7/step_0/memory.limit_in_bytes": "9223372036854771712\n",
    "cpu/cpu.cfs_quota_us": "-1\n",
    "cpu/cpu.cfs_period_us": "100000\n",
    "cpu/slurm/job_7/cpu.cfs_quota_us": "100000\n",
    "cpu/slurm/job_7/cpu.cfs_period_us": "100000\n",
}
CONTAINER = {"own": "0::/\n", "cpu.max": "100000 100000\n", "memory.max": "600000000\n"}


@pytest.fixture(autouse=True)
def cgroups(tmp_path, monkeypatch):
    monkeypatch.setattr(budget, "_CGROUPS", tmp_path)
    monkeypatch.setattr(budget, "_OWN_CGROUPS", tmp_path / "own")
    with dask.config.set(num_workers=None):
        yield


@pytest.mark.parametrize("files", [SYSTEMD, SLURM, CONTAINER])
def test_the_tightest_cgroup_decides(files, tmp_path):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert (budget.cores(), budget.default_memory()) == (1, 3e8)


def test_without_cgroups_the_machine_decides():
    assert budget.default_memory() == psutil.virtual_memory().total / 2


def test_sizes_and_durations():
    sizes = {"2GB": 2 * 10**9, " 1.5 kib": 1536, ".5M": 500_000, "7": 7, 1e16: 10**16, np.int64(9): 9}
    assert {given: parse_bytes("memory", given) for given in sizes} == sizes
    durations = {".5d": 43200, "2 Hours": 7200, "1w": 604800, "5m": 300, 1.5: 1.5, timedelta(1): 86400}
    assert {given: parse_seconds("age", given) for given in durations} == durations


@pytest.mark.parametrize("parse", [parse_bytes, parse_seconds])
@pytest.mark.parametrize(
    "given", ["", "GB", "d", "-1d", "2 parsecs", "1e999s", -1, np.inf, np.nan, True, [1]]
)
def test_what_is_no_quantity_is_refused(parse, given):
    with pytest.raises(OptionError, match="limit must be"):
        parse("limit", given)
