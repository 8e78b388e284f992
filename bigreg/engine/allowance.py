"""The memory budget as a task sees it, for needs that only the rows reveal, such as a factor's levels."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from bigreg.engine.budget import BATCH_BYTES, BATCH_COPIES, PROCESS_BYTES
from bigreg.engine.units import format_bytes
from bigreg.errors import OptionError

_memory: ContextVar[int | None] = ContextVar("memory", default=None)


@contextmanager
def allowance(memory: int | None) -> Iterator[None]:
    """Set the budget of this thread."""
    token = _memory.set(memory)
    try:
        yield
    finally:
        _memory.reset(token)


def check_room(size: int, what: str, remedy: str) -> None:
    """Refuse `size` bytes that outgrow both the budget and what any task may hold."""
    memory = _memory.get()
    if memory is not None and size > max(memory - PROCESS_BYTES, BATCH_COPIES * BATCH_BYTES):
        raise OptionError(
            f"{what} needs about {format_bytes(PROCESS_BYTES + size)}, and memory is {format_bytes(memory)}; "
            f"raise it, or {remedy}."
        )
