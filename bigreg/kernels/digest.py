"""The merge of two sorted lists of weighted values into fewer centroids."""

from bigreg.kernels.compiler import OutVector, Vector, loop_kernel


@loop_kernel
def merge_centroids(
    a: Vector,
    a_weights: Vector,
    b: Vector,
    b_weights: Vector,
    most: float,
    means: OutVector,
    weights: OutVector,
) -> int:
    """Pool neighbours while their weight stays within `most`, and return the number of centroids.

    Equal values are never parted, and a centroid of one value keeps it to the bit, so ties stay ties.
    """
    i = j = count = 0
    first = above = held = 0.0
    while i < len(a) or j < len(b):
        value = a[i] if j == len(b) or (i < len(a) and a[i] < b[j]) else b[j]
        weight = 0.0
        while i < len(a) and not a[i] > value:
            weight += a_weights[i]
            i += 1
        while j < len(b) and not b[j] > value:
            weight += b_weights[j]
            j += 1
        if held > 0 and held + weight > most:
            means[count], weights[count] = first + above / held, held
            count += 1
            held = 0.0
        if held == 0:
            first, above = value, 0.0
        above += weight * (value - first)
        held += weight
    if held > 0:
        means[count], weights[count] = first + above / held, held
        count += 1
    return count
