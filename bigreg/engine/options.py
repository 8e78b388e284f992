"""The options of everything that reads data."""

import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self, TypedDict, Unpack

from bigreg.engine.budget import cores
from bigreg.engine.units import parse_bytes
from bigreg.engine.workers import Threads, Workers
from bigreg.errors import OptionError, suggestion
from bigreg.lazy import cached_property
from bigreg.sources.base import ParallelMap, planning_map
from bigreg.storage import PathLike
from bigreg.storage.atomic import located

_NAMES = ("threads", "sync", "processes")
_DASK_SPELLINGS = {
    "threading": "threads",
    "synchronous": "sync",
    "single-threaded": "sync",
    "multiprocessing": "processes",
}
_ADDRESS = re.compile(r"\w+://\S+|\S+:\d+")


class Options(TypedDict, total=False):
    scheduler: Any
    cache: PathLike | None
    memory: int | float | str | None
    scratch: PathLike | None
    progress: bool | None


@dataclass(frozen=True)
class Execution:
    """Where and how the passes of one call run. None of this changes a result."""

    scheduler: Any = None  # A name, a dask Client or an address. None: the active Client, else threads.
    cache: str | None = field(default=None, repr=False)  # A URL may hold credentials.
    memory: int | None = None  # Bytes for this process, or for each worker of a cluster.
    progress: bool | None = None  # None: a bar on terminals and in notebooks.
    scratch: str | None = None  # None: the temporary folder, or a cluster worker's own.

    @classmethod
    def of(cls, **options: Unpack[Options]) -> Self:
        """Check the options that a user gave."""
        for name in options:
            if name not in Options.__annotations__:
                raise OptionError(f"There is no option {name!r}{suggestion(name, Options.__annotations__)}")
        memory, progress = options.get("memory"), options.get("progress")
        if progress not in (None, True, False):
            raise OptionError(f"progress must be True, False or None, not {progress!r}.")
        scheduler = _checked_scheduler(options.get("scheduler"))
        scratch = _checked_folder("scratch", options.get("scratch"))
        # On a cluster, it may be a folder that only the workers have.
        if scratch and (scheduler or _active_client()) in (None, *_NAMES) and not os.path.isdir(scratch):
            raise OptionError(f"scratch must be a folder that exists, and {scratch} is none.")
        return cls(
            scheduler,
            _checked_folder("cache", options.get("cache")),
            None if memory is None else parse_bytes("memory", memory),
            progress,
            scratch,
        )

    @classmethod
    def among(cls, options: Mapping[str, Any]) -> Self:
        """Check the engine's options among those of a call."""
        return cls.of(**{name: options[name] for name in Options.__annotations__ if name in options})

    @property
    def threads(self) -> int:
        """For this process's work between passes."""
        return 1 if self.scheduler == "sync" else cores()

    def workers(self) -> Workers:
        """What runs the next pass."""
        scheduler = self.scheduler or _active_client()
        if scheduler in (None, "threads", "sync"):
            return Threads(serial=scheduler == "sync")
        if self.scheduler is None:
            return _other_processes(scheduler)
        return self._lasting_workers

    @contextmanager
    def planning(self) -> Iterator[ParallelMap]:
        """The span of planning a pass, with the map for its reading.

        It also tells dask frames if the active Client is passed over.
        """
        with ExitStack() as stack:
            if self.scheduler in _NAMES and _active_client() is not None:
                import dask

                stack.enter_context(dask.config.set(scheduler="threads"))
            parallel_map = partial(self.workers().map, memory=self.memory)
            stack.callback(planning_map.reset, planning_map.set(parallel_map))
            yield parallel_map

    @cached_property
    def _lasting_workers(self) -> Workers:
        """A pool or a connection that serves every pass, and closes when this object goes."""
        return _other_processes(self.scheduler)


def _other_processes(scheduler: Any) -> Workers:
    if scheduler == "processes":
        from bigreg.engine.processes import Processes

        return Processes()
    from bigreg.engine.cluster import Cluster

    return Cluster(scheduler)


def _active_client() -> Any:
    distributed = sys.modules.get("distributed")
    # Inside a task of the user's own, waiting for other tasks could take every thread of the cluster.
    if distributed is None or hasattr(distributed.worker.thread_state, "execution_state"):
        return None
    try:
        return distributed.default_client()
    except ValueError:
        return None


def _checked_scheduler(scheduler: Any) -> Any:
    if isinstance(scheduler, str):
        name = _DASK_SPELLINGS.get(scheduler, scheduler)
        if name in _NAMES or _ADDRESS.fullmatch(name):
            return name
        raise OptionError(
            f"scheduler {scheduler!r} is neither an address such as 'tcp://host:8786' nor a known name"
            + suggestion(scheduler, _NAMES)
        )
    distributed = sys.modules.get("distributed")
    if scheduler is None or (distributed and isinstance(scheduler, distributed.Client)):
        return scheduler
    raise OptionError(
        "scheduler must be 'threads', 'sync', 'processes', a dask Client or an address, "
        f"not a {type(scheduler).__name__}."
    )


def _checked_folder(option: str, folder: object) -> str | None:
    if folder is None:
        return None
    if not isinstance(folder, str | os.PathLike) or not os.fspath(folder):
        raise OptionError(f"{option} must be the path of a folder, not {folder!r}.")
    if option == "cache" and "://" in os.fspath(folder):
        store, name = located(folder)
        return os.fspath(folder) if store.scheme else name
    if "://" in os.fspath(folder):
        raise OptionError(f"{option} must be a folder on a local or mounted file system, not a URL.")
    return os.path.abspath(os.path.expanduser(folder))
