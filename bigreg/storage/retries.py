"""Trying storage again after faults that may pass, and asking it many things at once."""

import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from operator import call
from typing import Any

from bigreg.errors import DataError
from bigreg.sanitize import safe_logger

log = safe_logger("bigreg.engine")

RETRY_WAITS = (0.1, 0.5, 2.0, 5.0)
REQUESTS = 96  # The most that are in flight at once. They wait for storage, so the cores do not matter.


class TransientError(DataError):
    """A read failed for a reason that may pass, such as a dropped connection."""


def retried(function: Callable[[Any], Any], item: Any, check: Callable[[], None] = lambda: None) -> Any:
    """`function(item)`, tried again after passing faults. `check` may end a wait by raising."""
    attempt = 0
    while True:
        try:
            return function(item)
        except TransientError as error:
            wait_or_give_up(error, attempt, check)
            attempt += 1


def wait_or_give_up(error: TransientError, attempt: int, check: Callable[[], None]) -> None:
    if attempt == len(RETRY_WAITS):
        raise DataError(f"{error} It was tried {attempt + 1} times.") from error
    wait = RETRY_WAITS[attempt]
    log.info("retrying in %g s: %s", wait, error)
    for _ in range(math.ceil(wait / 0.1)):
        check()
        time.sleep(min(wait, 0.1))


def concurrently(function: Callable[[Any], Any], items: Sequence[Any], threads: int = REQUESTS) -> list[Any]:
    """An ordered map on threads, for work that mostly waits for storage. Each item is retried by itself."""
    return at_once([partial(retried, function, item) for item in items], threads)


def at_once(tasks: Sequence[Callable[[], Any]], threads: int = REQUESTS) -> list[Any]:
    """The results of tasks that wait or release the GIL. Of their errors, the earliest task's is raised."""
    if len(tasks) <= 1 or threads == 1:
        return [task() for task in tasks]
    pool = ThreadPoolExecutor(threads, "bigreg-plan")
    try:
        return list(pool.map(call, tasks))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
