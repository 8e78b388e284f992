"""Each row predicted by its own group's model. These stand in for the scorer and the values of `PerRow`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Self

import numpy as np

from bigreg.design.coding import Coding
from bigreg.design.keys import Key, Keys, occupied
from bigreg.design.matrix import Matrix, Multiplier
from bigreg.design.rows import Rows, deal, usable_rows
from bigreg.design.spec import Spec
from bigreg.estimators.groups.fits import Fits, Groups
from bigreg.model.estimate import PredictionRequest
from bigreg.model.row_set import Checksum
from bigreg.sanitize import before_csv
from bigreg.sources.base import Batch

_CHUNK = 40_000  # Numbers of a product worked on at once, so that they stay in cache.
_NO_MODEL, _UNSEEN = (-1, 0), (-2, 0)


@dataclass(frozen=True, eq=False)
class GroupMultiplier:
    """A matrix B for each of `count` groups, side by side. A row is multiplied by its own group's alone."""

    multiplier: Multiplier
    count: int

    @classmethod
    def of(cls, coding: Coding, b: np.ndarray) -> Self:
        """The multiplier of `b`, which is (groups, model columns, any)."""
        return cls(Multiplier.of(coding, b.swapaxes(0, 1).reshape(coding.width, len(b) * b.shape[2])), len(b))

    def chunks(self, matrix: Matrix, groups: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        b, count = self.multiplier, self.count
        width = b.width // count
        terms: list[tuple[np.ndarray, np.ndarray, np.ndarray | None]] = [
            (slopes.reshape(count, width), groups, column)
            for slopes, column in zip(b.slopes, b.numbers(matrix), strict=True)
        ]
        for table, one_hot in zip(b.tables, b.one_hots(matrix), strict=True):
            effects = table.effects.reshape(one_hot.size * count, width)
            terms.append((effects, one_hot.codes * count + groups, one_hot.values))
        step = max(1, _CHUNK // max(1, width))
        for chunk in (slice(first, first + step) for first in range(0, len(groups), step)):
            product = b.constant.reshape(count, width).take(groups[chunk], axis=0)
            for effects, places, values in terms:
                picked = effects.take(places[chunk], axis=0)
                product += picked if values is None else picked * values[chunk, None]
            yield chunk, product


@dataclass(frozen=True, eq=False)
class GroupPredictor:
    """The predictions of groups that share a coding and a rank."""

    coding: Coding
    coefficients: GroupMultiplier
    null: GroupMultiplier | None  # The groups' `null_directions`, to check new rows.
    names: Sequence[str]
    roots: GroupMultiplier | None = None  # Of the covariances, for an interval or a standard error.
    noise: np.ndarray = field(default_factory=lambda: np.zeros(0))
    quantiles: np.ndarray = field(default_factory=lambda: np.zeros(0))

    @classmethod
    def of(cls, fits: Sequence[Fits], request: PredictionRequest) -> Self:
        coding, estimates = fits[0].coding, [each.spread(each.solutions.estimates, 0.0) for each in fits]
        coefficients = GroupMultiplier.of(coding, np.vstack(estimates)[..., None])
        null = None
        if request.new_rows and fits[0].deficient:
            null = GroupMultiplier.of(coding, np.vstack([each.null_directions() for each in fits]))
        if not (request.interval or request.se):
            return cls(coding, coefficients, null, request.names)
        sigma = np.concatenate([np.sqrt(each.variance) for each in fits])
        roots = np.vstack([each.spread(each.solutions.inverse, 0.0) for each in fits]) * sigma[:, None, None]
        noise = sigma**2 * (request.interval == "prediction")
        quantiles = np.concatenate([each.quantiles(request.level) for each in fits])
        return cls(
            coding, coefficients, null, request.names, GroupMultiplier.of(coding, roots), noise, quantiles
        )

    def matrix(self, rows: Rows, groups: np.ndarray, drop_unseen: bool) -> Matrix:
        """The rows that can be predicted. `groups` has an entry for each row of the batch."""
        matrix = Matrix.of(self.coding, rows, drop_unseen)
        if self.null is None or not len(matrix.rows):
            return matrix
        own = matrix.rows.pick(groups).astype(np.intp)
        departures = np.vstack([part for _, part in self.null.chunks(matrix, own)])
        return matrix.take(matrix.estimable(departures, drop_unseen))

    def __call__(self, matrix: Matrix, groups: np.ndarray) -> list[np.ndarray]:
        fitted, offset = np.empty(len(groups)), matrix.rows.offset
        for chunk, product in self.coefficients.chunks(matrix, groups):
            fitted[chunk] = product[:, 0] if offset is None else product[:, 0] + offset[chunk]
        if self.roots is None:
            return [fitted]
        squares, noise, weights = np.empty(len(groups)), self.noise.take(groups), matrix.rows.weights
        if weights is not None:
            with np.errstate(divide="ignore"):
                np.divide(noise, weights, out=noise, where=noise > 0)
        for chunk, product in self.roots.chunks(matrix, groups):
            squares[chunk] = np.einsum("ij,ij->i", product, product)
        reach = self.quantiles.take(groups) * np.sqrt(squares + noise)
        values = {"lower": fitted - reach, "upper": fitted + reach, "std_error": np.sqrt(squares)}
        return [fitted, *(values[name] for name in self.names[1:])]


@dataclass(frozen=True, eq=False)
class GroupsScored:
    batch: Batch
    rows: Rows  # The usable ones of all groups.
    values: np.ndarray  # A row for each name.

    def tally(self) -> np.ndarray:
        """As `Scored.tally`, of the groups that have a model."""
        residuals, weights = self.rows.response - self.values[0], self.rows.weights
        weights = ~np.isnan(residuals) * (1.0 if weights is None else weights)
        return np.array([np.count_nonzero(weights), np.nansum(weights * residuals**2)])


@dataclass(frozen=True, eq=False)
class GroupScorer:
    """The scorer of all groups. A batch costs a few Python calls for each set of levels that one has."""

    spec: Spec  # The variables that a row needs, its keys included.
    keys: Keys
    predictors: Sequence[GroupPredictor]
    places: Mapping[Key, tuple[int, int]]  # Each group's predictor, and its place in that.
    names: Sequence[str]
    drop_unseen: bool
    checksum: Checksum  # Of the fit's rows in all the groups that have a model.

    family = None

    @classmethod
    def of(cls, spec: Spec, groups: Groups, keys: Keys, request: PredictionRequest) -> Self:
        predictors: list[GroupPredictor] = []
        places, sums = dict.fromkeys(groups.failed, _NO_MODEL), np.zeros(3)
        for _, alike in groupby(groups.fits(), lambda fits: (fits.coding, len(fits.solutions.kept))):
            fits = list(alike)
            members = (key for each in fits for key in each.keys)
            places.update((key, (len(predictors), place)) for place, key in enumerate(members))
            predictors.append(GroupPredictor.of(fits, request))
            for each in fits:
                sums += each.nobs.sum(), each.solutions.rss.sum(), np.square(each.residual_rounding).sum()
        checksum = Checksum(int(sums[0]), sums[1], np.sqrt(sums[2]))
        names, drop_unseen = request.names, request.drop_unseen
        return cls(keys.beside(spec), keys, predictors, places, names, drop_unseen, checksum)

    @property
    def width(self) -> int:
        return self.spec.width

    def __call__(self, batch: Batch) -> GroupsScored:
        rows = usable_rows(self.spec, batch.table, batch.origin)
        result = np.full((len(self.names), rows.n_read), np.nan)
        if len(rows):
            codes, keys = self.keys.encode(batch.table)
            found, keys = occupied(rows.pick(codes), keys)
            numbers, places = self._located(keys, batch.origin)
            groups = rows.spread(places.take(found))
            for number, own in _split(rows, numbers, found):
                matrix = self.predictors[number].matrix(own, groups, self.drop_unseen)
                index = slice(None) if matrix.rows.index is None else matrix.rows.index
                result[:, index] = self.predictors[number](matrix, groups[index].astype(np.intp, copy=False))
        return GroupsScored(batch, rows, rows.pick(result))

    def _located(self, keys: Sequence[Key], origin: str) -> tuple[np.ndarray, np.ndarray]:
        keys = [key if key in self.places else before_csv(key) for key in keys]
        numbers, places = np.array([self.places.get(key, _UNSEEN) for key in keys], np.intp).T
        if not self.drop_unseen and numbers.min() == _UNSEEN[0]:
            raise self.keys.unseen(keys[numbers.argmin()], origin)
        return numbers, places


def _split(rows: Rows, numbers: np.ndarray, codes: np.ndarray) -> Iterator[tuple[int, Rows]]:
    """The rows of each predictor, given each key's predictor and each row's key."""
    distinct, dense = np.unique(numbers, return_inverse=True)
    parts = [(rows,)] if len(distinct) == 1 else deal(rows, dense.take(codes), len(distinct))
    return ((number, own) for number, (own,) in zip(distinct.tolist(), parts, strict=True) if number >= 0)


@dataclass(frozen=True)
class GroupValues:
    names: Sequence[str]

    def __call__(self, scored: GroupsScored) -> Iterable[np.ndarray]:
        return scored.values
