"""The route of the running pass: through the kernels, or for a small job through numpy alone.

The two round differently. So the engine chooses from the size of the whole job, and from nothing else.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_compiled = ContextVar("compiled", default=False)


def is_compiled() -> bool:
    """Whether the job is large enough to repay loading numba. False outside a pass."""
    return _compiled.get()


@contextmanager
def route(compiled: bool) -> Iterator[None]:
    """Set the route of this thread."""
    token = _compiled.set(compiled)
    try:
        yield
    finally:
        _compiled.reset(token)
