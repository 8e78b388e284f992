import errno
import logging
import os
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import numpy as np
import pytest
from engine_parts import Part, Parts, Total, bits

from bigreg.engine import Execution, Pruned, Run, Together, cache, prune_cache, reduce
from bigreg.engine.entries import read_entry, write_entry
from bigreg.errors import DataError, OptionError


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def cached(folder):
    """Reduce with the cache, check the bits against a run without, and tell what was read."""

    def run(source, reduction=Total()):  # noqa: B008
        outcome = reduce(reduction, source, Execution.of(cache=folder))
        assert bits(outcome) == bits(reduce(reduction, source, Execution()))
        return outcome.run

    return run


def test_only_new_and_changed_partitions_are_read(cached, folder):
    assert cached(Parts.of(10)) == Run(200, 10, 0)
    assert len(list(folder.iterdir())) == 10
    assert cached(Parts.of(10)) == Run(0, 0, 10)
    assert cached(Parts.of(11)) == Run(20, 1, 10)
    assert cached(Parts.of(11).but(4, count=3)) == Run(30, 1, 10)
    assert cached(Parts(Parts.of(12).parts[3:])) == Run(20, 1, 8)
    assert cached(Parts.of(10), Total(columns=("x", "y"))) == Run(200, 10, 0)


@pytest.mark.parametrize("scheduler", ["sync", "threads"])
def test_a_warm_run_loads_blocks_rather_than_every_entry(folder, monkeypatch, scheduler):
    execution = Execution.of(cache=folder, scheduler=scheduler)
    reduce(Total(), Parts.of(100), execution)
    loaded = []
    monkeypatch.setattr(cache, "read_entry", lambda name, file: loaded.append(name) or read_entry(name, file))
    outcome = reduce(Total(), Parts.of(101), execution)
    assert outcome.run == Run(20, 1, 100)
    assert len(loaded) == 6 + 4
    assert bits(outcome) == bits(reduce(Total(), Parts.of(101), Execution()))


def test_blocks_keep_their_entries_alive_for_a_rolling_window(cached, folder):
    parts = Parts.of(51).parts
    cached(Parts(parts[:50]))
    for entry in folder.iterdir():
        age(entry, 40)
    cached(Parts(parts[:50]))
    assert prune_cache(folder, older_than="30d").entries == 0
    assert cached(Parts(parts[1:])) == Run(20, 1, 49)
    assert cached(Parts(parts[1:]).but(20, count=1)) == Run(10, 1, 49)
    for entry in folder.iterdir():
        entry.write_bytes(b"")
    assert cached(Parts(parts[1:])) == Run(1000, 50, 0)


def test_an_entry_gives_back_arrays_as_they_were(tmp_path):
    square = np.arange(12.0).reshape(3, 4)
    arrays = [
        square,
        square.T,
        square[::2, 1:],
        np.zeros((0, 3)),
        np.array(2),
        np.array(["a", "bc"]),
        square > 3,
    ]
    write_entry(str(tmp_path / "entry"), {"arrays": arrays, "array": (Run(1), float("inf"), None)})
    with open(tmp_path / "entry", "rb") as file:
        found = read_entry("entry", file)
    assert found["array"] == (Run(1), float("inf"), None)
    for array, copy in zip(arrays, found["arrays"], strict=True):
        np.testing.assert_array_equal(copy, array, strict=True)
        assert (copy.flags.fnc, copy.flags.writeable) == (array.flags.fnc, True)


def test_large_states_are_cached_for_several_partitions(cached, folder):
    large = Total(state_bytes=2_000_000)
    assert cached(Parts.of(40, size=1_000_000), large).partitions_read == 40
    assert len(list(folder.iterdir())) == 3
    assert cached(Parts.of(41, size=1_000_000), large) == Run(180, 9, 32)


def test_rows_in_memory_are_not_cached(cached, folder):
    cached(Parts.of(3, stored=False))
    assert list(folder.iterdir()) == []


def test_reductions_together_are_cached(folder):
    both = Together((Total(), Total()))
    cold, warm = (reduce(both, Parts.of(3), Execution.of(cache=folder)) for _ in range(2))
    assert warm.run.partitions_reused == 3
    assert warm.state == cold.state


def test_what_was_finished_before_an_error_is_kept(cached, folder):
    with pytest.raises(DataError):
        reduce(Total(), Parts.of(6).but(4, bad=True), Execution.of(cache=folder, scheduler="sync"))
    assert cached(Parts.of(6)) == Run(40, 2, 4)


def test_misses_are_explained(cached, caplog):
    cached(Parts.of(2))
    caplog.set_level(logging.INFO, logger="bigreg.engine")
    cached(Parts.of(3).but(1, count=5))
    cached(Parts([Part(0), Part(0, count=4)]))
    cached(Parts.of(1), Total(columns=("x", "y")))
    misses = [message for message in caplog.messages if message.startswith("cache miss")]
    assert misses[:3] == [
        "cache miss for 'part 1': the file has changed, or is read differently",
        "cache miss for 'part 2': the file is new to this cache",
        "cache miss for 'part 0': only 1 of its 2 parts are there",
    ]
    assert "another formula" in misses[3]
    assert len(misses) == 4


def test_damage_to_any_byte_of_an_entry_never_changes_the_result(cached, folder, caplog):
    source = Parts.of(1, size=100)
    cached(source)
    (entry,) = folder.iterdir()
    sound = entry.read_bytes()
    for place in range(0, len(sound)):
        entry.write_bytes(sound[:place] + bytes([sound[place] ^ 0x11]) + sound[place + 1 :])
        assert cached(source).partitions_read == 1
    for damaged in (b"", sound[:-9], bytes(len(sound))):
        caplog.clear()
        entry.write_bytes(damaged)
        assert cached(source).partitions_read == 1
        assert "was damaged" in caplog.text
        assert cached(source).partitions_reused == 1


def test_an_entry_under_another_name_is_not_believed(cached, folder):
    cached(Parts.of(2))
    first, second = folder.iterdir()
    second.write_bytes(first.read_bytes())
    assert cached(Parts.of(2)) == Run(20, 1, 1)


def test_jobs_share_a_cache_while_it_is_pruned(cached, folder):
    folder.mkdir()
    with ThreadPoolExecutor(3) as pool:
        jobs = [pool.submit(cached, Parts.of(30)) for _ in range(6)]
        while not all(job.done() for job in jobs):
            prune_cache(folder, max_size=5000)
            time.sleep(0.005)
    assert [job.result().partitions_read + job.result().partitions_reused for job in jobs] == [30] * 6


def test_a_full_disk_costs_one_warning(cached, folder, caplog, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "replace", full)
    assert cached(Parts.of(5)).partitions_read == 5
    (warning,) = caplog.messages
    assert "No space left on device" in warning
    assert list(folder.iterdir()) == []


def test_a_cache_that_cannot_be_a_folder_is_refused(cached, folder):
    folder.write_text("a file")
    with pytest.raises(OptionError, match=r"Cannot use .* as the cache"):
        cached(Parts.of(1))


def age(path, days):
    os.utime(path, (time.time() - days * 86400,) * 2)


@pytest.mark.parametrize("limit", ["30d", "4 weeks", timedelta(days=30), 30 * 86400])
def test_pruning_goes_by_last_use(cached, folder, limit):
    cached(Parts.of(5))
    for entry in folder.iterdir():
        age(entry, 40)
    cached(Parts.of(2))
    pruned = prune_cache(folder, older_than=limit)
    assert (pruned.entries, pruned.entries_kept) == (3, 2)
    assert pruned.bytes_kept == sum(entry.stat().st_size for entry in folder.iterdir())
    assert cached(Parts.of(2)).partitions_reused == 2


def test_pruning_to_a_size_keeps_the_most_recent(cached, folder):
    cached(Parts.of(5))
    entries = list(folder.iterdir())
    for days, entry in enumerate(entries):
        age(entry, days)
    prune_cache(folder, max_size=sum(entry.stat().st_size for entry in entries[:2]) + 10)
    assert set(folder.iterdir()) == set(entries[:2])


def test_pruning_removes_nothing_but_entries(cached, folder):
    cached(Parts.of(3))
    entry, link, inner = folder.iterdir()
    size = entry.stat().st_size
    link.unlink()
    link.symlink_to(entry)
    inner.unlink()
    inner.mkdir()
    others = [folder / "model.bigreg", folder / "a.bigreg-part", folder / ".x.1f.tmp", inner / entry.name]
    abandoned, being_written = (folder / f".{entry.name}.{token}.tmp" for token in ("0a", "0b"))
    for path in (*others, abandoned):
        path.touch()
        age(path, 100)
    being_written.touch()
    assert prune_cache(folder, older_than=0, max_size=0) == Pruned(2, size, 0, 0)
    assert set(folder.rglob("*")) == {*others, link, inner, being_written}


@pytest.mark.parametrize("limits", [{"older_than": "30"}, {"older_than": "soon"}, {"max_size": "-1GB"}, {}])
def test_wrong_limits_and_a_missing_folder_are_refused(folder, limits):
    with pytest.raises(OptionError, match=next(iter(limits), "Cannot prune")):
        prune_cache(folder, **limits)
