"""The kernel values of a few new rows, each as one array over all the sources.

A panel has a lane for each target, so a single target leaves most of each vector idle. For wide
rows it is quicker to fill the vectors with columns, and take one inner product at a time.
"""

import numpy as np

from karush.costs import ONE_ROW_COLUMNS, ONE_ROW_THREAD_VALUES, ONE_ROW_VALUES
from karush.data.rows import DenseRows
from karush.gram.base import Gram
from karush.gram.cpu import CpuGram
from karush.runtime import threads
from karush.runtime.arrays import Floats, Indices
from karush.runtime.jit import jit, summing
from karush.tolerances import FAR_NORM


@summing
def _four_products(a: Floats, b: Floats, c: Floats, d: Floats, x: Floats) -> tuple[float, ...]:
    """Memory serves four rows side by side sooner than one after another."""
    with_a = with_b = with_c = with_d = 0.0
    for i in range(len(x)):
        with_a, with_b = with_a + a[i] * x[i], with_b + b[i] * x[i]
        with_c, with_d = with_c + c[i] * x[i], with_d + d[i] * x[i]
    return with_a, with_b, with_c, with_d


@jit
def _multiply(rows: Floats, x: Floats, out: Floats) -> None:
    last = len(rows) - 1
    for i in range(0, len(rows), 4):
        j, k, m = min(i + 1, last), min(i + 2, last), min(i + 3, last)
        out[i], out[j], out[k], out[m] = _four_products(rows[i], rows[j], rows[k], rows[m], x)


def is_one_wide_row(gram: Gram) -> bool:
    """Whether the matrix has one target, whose values are best found from single inner products."""
    if not (isinstance(gram, CpuGram) and isinstance(sources := gram.sources, DenseRows)):
        return False
    kernel, norms = gram.kernel, gram.targets.norms
    if len(norms) > 1 or sources.values.shape[1] < ONE_ROW_COLUMNS:
        return False
    if sources.values.size < ONE_ROW_VALUES or kernel.comparison not in ("product", "euclidean"):
        return False
    # Far from the origin, a distance needs more than norms and a product.
    return not (kernel.of_distance and kernel.gamma * max(norms[0], sources.norms.max()) > FAR_NORM)


def kernel_rows(gram: Gram, n_targets: int, sources: Indices) -> Floats:
    """A row of values for each target, from a matrix that `against` has given."""
    if not is_one_wide_row(gram):
        return gram.rectangle(np.arange(n_targets), sources)[:, :n_targets].T.copy()
    assert isinstance(gram, CpuGram)
    (rows, norms), (x, norm) = gram.sources[:2], gram.targets[:2]
    compared, count = np.empty(len(rows)), max(1, rows.size // ONE_ROW_THREAD_VALUES)
    step = -(-len(rows) // count)
    parts = [slice(first, first + step) for first in range(0, len(rows), step)]
    threads.side_by_side(lambda part: _multiply(rows[part], x[0], compared[part]), parts)
    if gram.kernel.of_distance:
        compared = norms + norm - 2 * compared
    return gram.kernel.transform(compared[sources])[None]
