"""The mergeable factor of columns that are centred within groups."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bigreg.linalg.triangular import is_triangle, triangle


@dataclass(frozen=True, eq=False)
class GroupedFactor:
    """The triangular factor of [A X], where A indicates groups and so has a diagonal block.

    Only the rest is kept, so one factor costs memory in proportion to its levels, and numbers keep
    their digits however far apart the groups are. Without factors the one group is the intercept.
    """

    weights: np.ndarray  # (groups,) The total weight of each group.
    origin: np.ndarray  # (columns,) Taken off X first, so that the means keep their small differences.
    means: np.ndarray  # (groups, columns) The group means of X - origin.
    within: np.ndarray  # (any, columns) Has the cross-product of X less its group means.

    @classmethod
    def empty(cls) -> Self:
        return cls(np.zeros(0), np.zeros(0), np.zeros((0, 0)), np.zeros((0, 0)))

    def merge(self, other: Self, groups: np.ndarray, columns: np.ndarray) -> Self:
        """The factor of both sets of rows, where `groups` and `columns` say where the other's belong.

        New groups and columns come after this factor's own. A column that one side lacks is zero there.
        """
        own_groups, own_columns = self.means.shape
        n_groups = max(own_groups, groups.max(initial=-1) + 1)
        size = max(own_columns, columns.max(initial=-1) + 1)

        origin = np.zeros(size)
        if not own_groups:
            origin[columns] = other.origin
        origin[:own_columns] = self.origin
        weights, means = np.zeros(n_groups), np.zeros((n_groups, size))
        weights[:own_groups], means[:own_groups, :own_columns] = self.weights, self.means

        gap = np.tile(-origin, (len(groups), 1))
        gap[:, columns] = other.means + (other.origin - origin[columns])
        gap -= means[groups]
        before = weights[groups]
        weights[groups] += other.weights
        share = other.weights / weights[groups]
        means[groups] += share[:, None] * gap

        # Pooling a group adds one row to the scatter: the gap between its two means.
        shared = before > 0
        gaps = np.sqrt(before * share)[shared, None] * gap[shared]
        within = np.zeros((size, size), order="F")
        within[:own_columns, :own_columns] = (
            self.within if is_triangle(self.within) else triangle(self.within)
        )
        added = np.zeros((len(other.within), size))
        added[:, columns] = other.within
        return type(self)(weights, origin, means, triangle(added, within, gaps))

    def regroup(self, indicators: np.ndarray) -> Self:
        """The same rows, grouped by the columns `indicators`, which must partition them.

        The columns become the present groups' indicators, followed by the other columns.
        """
        root = np.sqrt(self.weights)
        rows = np.block(
            [
                [np.diag(root), root[:, None] * self.means],
                [np.zeros((len(self.within), len(root))), self.within],
            ]
        )
        chosen = len(root) + indicators
        a, x = rows[:, chosen], np.delete(rows, chosen, axis=1)
        weights = np.einsum("ij,ij->j", a, a)
        means = np.zeros((len(weights), x.shape[1]))
        for _ in range(2):  # The second projection removes the rounding of the first.
            step = a.T @ x / weights[:, None]
            means += step
            x -= a @ step
        origin = np.concatenate([np.zeros(len(root)), np.delete(self.origin, indicators)])
        return type(self)(weights, origin, means, x)

    def dense(self) -> np.ndarray:
        return dense_factor(self.weights, self.origin, self.means, self.within)


def dense_factor(
    weights: np.ndarray, origin: np.ndarray, means: np.ndarray, within: np.ndarray
) -> np.ndarray:
    """A matrix with the cross-product of [1 A X], from a grouped factor's fields or a first axis of them.

    Its first column is zero below its first row. So its other rows are centred, and a QR decomposition that
    starts with the intercept leaves them so.
    """
    *problems, n_groups, size = means.shape
    total = weights.sum(axis=-1, keepdims=True)
    shares, root = weights / total, np.sqrt(weights)
    mean, end = (shares[..., None, :] @ means)[..., 0, :], 1 + n_groups
    matrix = np.zeros((*problems, end + size, end + within.shape[-2])).mT
    matrix[..., 0, :] = np.sqrt(total) * np.concatenate([np.ones_like(total), shares, origin + mean], -1)
    between, groups = matrix[..., 1:end, :], np.arange(n_groups)
    np.multiply(root[..., None], -shares[..., None, :], out=between[..., 1:end])
    between[..., groups, 1 + groups] = root * ((total - weights) / total)
    between[..., end:] = root[..., None] * (means - mean[..., None, :])
    matrix[..., end:, end:] = within
    return matrix
