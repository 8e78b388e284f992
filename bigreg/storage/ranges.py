"""Which range requests fetch the bytes that a reader will take, and in what order."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

Range = tuple[int, int]

_LONGEST = 2 << 20  # An object store sends this in about the time that it takes to answer.
_LONGEST_ON_DISK = 16 << 20  # In long runs, the system reads by larger and cheaper pages.
_SHORTEST = 1 << 18
_SIDE_BY_SIDE = 32 << 20  # The requests that are in use at once, one for each column.
_GAP = 1 << 19  # Unwanted bytes that cost less than another request.


class RangeRequest(NamedTuple):
    start: int
    stop: int
    wanted: int  # Once the reader has taken this many of its bytes, it is dropped. 0: it is kept.


def requests_for(groups: Iterable[Sequence[Range]], on_disk: bool = False) -> tuple[RangeRequest, ...]:
    """Requests in the order of need. Groups are read one after another, and a group's ranges side by side."""
    requests: list[RangeRequest] = []
    may_grow, longest = False, _LONGEST_ON_DISK if on_disk else _LONGEST
    for group in groups:
        step = min(max(_SIDE_BY_SIDE // max(len(group), 1), _SHORTEST), longest)
        for _, start, stop, is_whole in sorted(part for each in group for part in _parts(*each, step)):
            last = requests[-1] if may_grow and is_whole else None
            if last and 0 <= start - last.stop <= _GAP and stop - last.start <= longest:
                requests[-1] = RangeRequest(last.start, stop, last.wanted + stop - start)
            else:
                requests.append(RangeRequest(start, stop, stop - start))
            may_grow = is_whole
    return tuple(requests)


def kept(ranges: Iterable[Range]) -> tuple[RangeRequest, ...]:
    """Requests for ranges that are read in no order, or more than once."""
    joined: list[Range] = []
    for start, stop in sorted(ranges):
        if joined and start <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(stop, joined[-1][1])
        else:
            joined.append((start, stop))
    return tuple(request._replace(wanted=0) for request in requests_for([each] for each in joined))


def _parts(start: int, stop: int, step: int) -> Iterator[tuple[float, int, int, bool]]:
    """A range in equal parts, each with the share of the range before it and whether it is the only one."""
    count = -(-(stop - start) // step)
    bounds = [start + (stop - start) * number // count for number in range(count + 1)] if count > 0 else []
    for number, (first, last) in enumerate(pairwise(bounds)):
        yield number / count, first, last, count == 1
