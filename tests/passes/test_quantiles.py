from dataclasses import dataclass

import numpy as np
import pytest
from cut_table import SERIAL, CutTable

from bigreg.design import quantiles as module
from bigreg.design.quantiles import QuantileSearch
from bigreg.engine import Execution, reduce
from bigreg.errors import DataError

PROBABILITIES = (0, 0.001, 0.25, 1 / 3, 0.5, 0.99, 1)
RNG = np.random.default_rng(0)
N = 150_001
SAMPLES = {
    "normal": RNG.normal(size=N),
    "sorted": np.sort(RNG.exponential(size=N)),
    "far from zero": 1.7e9 + RNG.random(N),
    "half tied": np.where(RNG.random(N) < 0.5, 0.0, RNG.normal(size=N)) * RNG.choice([-1, 1], N),
    "every magnitude": RNG.normal(size=N) * 10.0 ** RNG.integers(-320, 300, N),
    "a tight cluster": np.where(RNG.random(N) < 0.5, 1 + RNG.random(N) * 1e-11, RNG.normal(size=N) * 1e9),
    "infinite ends": np.append(RNG.normal(size=N - 2), [np.inf, -np.inf])[::-1],
    "with gaps": np.where(RNG.random(N) < 0.3, np.nan, RNG.normal(size=N)),
}


@dataclass(frozen=True)
class Times:
    factor: float = 1

    def __call__(self, batch):
        return batch.table["x"].to_numpy() * self.factor


def search(probabilities=PROBABILITIES, factor=1):
    return QuantileSearch(Times(factor), ("x",), probabilities)


def finished(under_way, source, execution=SERIAL):
    while not under_way.done:
        under_way = under_way.advance(reduce(under_way.reduction, source, execution).state)
    return under_way.result


def type_7(values, probabilities=PROBABILITIES):
    ordered = np.sort(values[~np.isnan(values)])
    index = 1 + (len(ordered) - 1) * np.array(probabilities)
    low, high, h = (
        ordered[np.floor(index).astype(int) - 1],
        ordered[np.ceil(index).astype(int) - 1],
        index % 1,
    )
    with np.errstate(invalid="ignore"):
        return tuple(np.where(low == high, low, (1 - h) * low + h * high))


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize("factor", [1, -2])
def test_quantiles_are_exact_in_two_passes(name, factor):
    source = CutTable({"x": SAMPLES[name]}, 140_000)
    assert finished(search(factor=factor), source, Execution.of()) == type_7(factor * SAMPLES[name])
    assert source.passes <= 2


@pytest.mark.parametrize("name", SAMPLES)
def test_memory_is_bounded_however_many_passes_it_takes(name, monkeypatch):
    for limit in ("FIRST_CELLS", "LATER_CELLS", "_LEAST_CELLS"):
        monkeypatch.setattr(module, limit, 16)
    values, probabilities = SAMPLES[name][:5000], tuple(np.linspace(0, 1, 41))
    source, under_way = CutTable({"x": values}, 2000), search(probabilities)
    while not under_way.done:
        state = reduce(under_way.reduction, source, SERIAL).state
        assert max(len(histogram.cells) for histogram in state) <= 16
        under_way = under_way.advance(state)
    assert under_way.result == type_7(values, probabilities)


def test_few_distinct_values_take_one_pass():
    values = SAMPLES["normal"].round(3)
    source = CutTable({"x": values}, 40_000)
    assert finished(search(), source) == type_7(values)
    assert source.passes == 1


def test_one_value_none_and_infinities():
    def median_and_ends(values):
        return finished(search((0, 0.5, 1)), CutTable({"x": values}))

    assert median_and_ends([3.0]) == (3, 3, 3)
    assert median_and_ends([np.inf, 1, -np.inf]) == (-np.inf, 1, np.inf)
    assert np.isnan(median_and_ends([np.nan])).all()


def test_data_that_changes_between_passes_is_noticed():
    first = search()
    under_way = first.advance(reduce(first.reduction, CutTable({"x": SAMPLES["normal"]}), SERIAL).state)
    with pytest.raises(DataError, match="changed"):
        finished(under_way, CutTable({"x": [1.0]}))
