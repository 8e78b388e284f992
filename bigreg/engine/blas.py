"""One BLAS thread for each task, so that cores are not oversubscribed and sums keep their order."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

Settings = list[tuple[Any, int]]  # Libraries with their numbers of threads.

_lock = threading.Lock()
_users = 0
_original: Settings = []


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Hold numpy's and scipy's BLAS to one thread, and then restore the user's settings.

    Where a setting belongs to the whole process, the first thread to enter makes it and the last
    to leave restores it.
    """
    global _users, _original
    with _lock:
        process_wide, per_thread = _libraries()
        if _users == 0:
            _original = _limit(process_wide)
        _users += 1
    own = _limit(per_thread)
    try:
        yield
    finally:
        _apply(own)
        with _lock:
            _users -= 1
            if _users == 0:
                _apply(_original)


def _limit(libraries: Sequence[Any]) -> Settings:
    before = [(library, library.num_threads) for library in libraries]
    _apply([(library, 1) for library in libraries])
    return before


def _apply(settings: Settings) -> None:
    for library, threads in settings:
        # threadpoolctl lets one thread own OpenBLAS's setting, and silently ignores the others.
        disown = getattr(library, "clear_controlling_thread", lambda force: None)
        disown(force=True)
        library.set_num_threads(threads)
        disown(force=True)


@cache
def _libraries() -> tuple[list[Any], list[Any]]:
    """The libraries whose setting belongs to the process, and those where it belongs to a thread."""
    # scipy has a BLAS of its own, and threadpoolctl sees only what is already loaded.
    import scipy.linalg  # noqa: F401
    from threadpoolctl import ThreadpoolController

    libraries = ThreadpoolController().select(user_api="blas").lib_controllers
    per_thread = [
        library
        for library in libraries
        if library.internal_api == "mkl"
        or (library.internal_api == "openblas" and library.threading_layer == "openmp")
    ]
    return [library for library in libraries if library not in per_thread], per_thread
