"""dask's schedulers and workers, on loopback."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from distributed import Client, LocalCluster
from engine_parts import wait_until

PARTS = str(Path(__file__).parent)


@contextmanager
def local_client(workers, threads=1, default=False, **more):
    """A client of a new LocalCluster, none of whose ports is fixed."""
    no_dashboard = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    settings = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": no_dashboard}
    settings |= {"protocol": "tcp", **more}
    with (
        LocalCluster(n_workers=workers, threads_per_worker=threads, **settings) as local,
        Client(local, set_as_default=default) as client,
    ):
        yield client


@contextmanager
def dask_command(*arguments, folder, package=None):
    """Run `dask`; `package` is the source of a module that takes the place of bigreg there."""
    folder.mkdir(exist_ok=True)
    if package:
        (folder / "bigreg.py").write_text(package)
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join([str(folder), PARTS, os.environ.get("PYTHONPATH", "")])
    }
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    command = [sys.executable, "-m", "dask", *arguments, *local]
    with subprocess.Popen(command, cwd=folder, env=environment, stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


NO_BIGREG = "raise ModuleNotFoundError(\"No module named 'bigreg'\", name='bigreg')"


@contextmanager
def scheduler_process(folder):
    """A scheduler that has no bigreg, and its address."""
    file = folder / "scheduler.json"
    arguments = "scheduler", "--port", "0", "--scheduler-file", str(file)
    with dask_command(*arguments, folder=folder, package=NO_BIGREG) as process:
        wait_until(lambda: file.exists() and file.read_text().endswith("}"))
        yield process, json.loads(file.read_text())["address"]
