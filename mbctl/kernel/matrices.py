"""Products of small matrices whose rows are padded with zeros to a whole number of lanes.

Plain loops this short would run one number at a time. A vector is a matrix of one row.
"""

from mbctl.arrays import Floats
from mbctl.kernel.jit import lean
from mbctl.kernel.lanes import LANES, load, splat, store, total


def padded(size: int) -> int:
    """The length of a row that holds `size` numbers."""
    return -(-size // LANES) * LANES


@lean
def multiply(a: Floats, b: Floats, out: Floats, add: bool) -> None:
    """out = a b, or out += a b. Columns of `a` beyond the rows of `b` are not read."""
    chunks = b.shape[1] // LANES
    for i in range(len(a)):
        for c in range(chunks):
            result = load(out, i * chunks + c) if add else splat(0.0)
            for k in range(len(b)):
                result = result + splat(a[i, k]) * load(b, k * chunks + c)
            store(out, i * chunks + c, result)


@lean
def multiply_sparse(a: Floats, b: Floats, out: Floats) -> None:
    """out = a b, at little cost for the zeros in `a`."""
    chunks = b.shape[1] // LANES
    for i in range(len(a)):
        for c in range(chunks):
            store(out, i * chunks + c, splat(0.0))
        for k in range(len(b)):
            if a[i, k] != 0.0:
                factor = splat(a[i, k])
                for c in range(chunks):
                    term = factor * load(b, k * chunks + c)
                    store(out, i * chunks + c, load(out, i * chunks + c) + term)


@lean
def add_outer(matrix: Floats, factor: float, a: Floats, b: Floats) -> None:
    """matrix += factor a' b."""
    chunks = matrix.shape[1] // LANES
    for i in range(len(matrix)):
        left = splat(factor * a[0, i])
        for c in range(chunks):
            store(matrix, i * chunks + c, load(matrix, i * chunks + c) + left * load(b, c))


@lean
def dot(a: Floats, i: int, b: Floats, j: int) -> float:
    """Of row i of `a` and row j of `b`, each counted through all the leading axes of its array."""
    chunks = a.shape[-1] // LANES
    result = load(a, i * chunks) * load(b, j * chunks)
    for c in range(1, chunks):
        result = result + load(a, i * chunks + c) * load(b, j * chunks + c)
    return float(total(result))


@lean
def copy(source: Floats, target: Floats) -> None:
    for c in range(source.size // LANES):
        store(target, c, load(source, c))


@lean
def pad(source: Floats, target: Floats) -> None:
    """Copy in rows that have no padding."""
    for i in range(source.shape[0]):
        for j in range(source.shape[1]):
            target[i, j] = source[i, j]


@lean
def mirror(matrix: Floats) -> None:
    """Copy the upper triangle to the lower. An unstable plant would amplify their difference."""
    for i in range(len(matrix)):
        for j in range(i):
            matrix[i, j] = matrix[j, i]
