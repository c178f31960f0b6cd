"""Which rows would add most to a span, by orthogonal matching pursuit.

At the restricted optimum, the objective's gradient in the whole feature space is −g, where g is the
part of Σ β·φ(row) that lies outside the span. Adding a landmark z lowers the objective by at most
g(z)² / 2d, where d is the squared distance of φ(z) from the span.
"""

import numpy as np

from karush.restricted.span import Span
from karush.runtime import threads
from karush.runtime.arrays import Floats, Indices
from karush.tolerances import NEAREST_ADDITION


def best_additions(
    span: Span, rows: Indices, beta: Floats, pool: Indices, count: int
) -> tuple[Indices, Floats]:
    """At most `count` rows of the pool, each the best after those before it, and their gains."""
    if not len(pool):
        return pool, np.empty(0)
    gram, F, (used,) = span.gram, span.coordinates(pool), beta.nonzero()
    g = gram.accumulate(pool, rows[used], beta[used]) - F @ span.project(rows, beta)
    K = gram.square(pool) - F @ F.T  # of the parts outside the span
    distances, least = K.diagonal().astype(np.float64), NEAREST_ADDITION * gram.diagonal(pool)
    # This is Cholesky's method, with the gain as its rule for pivots.
    L, chosen, gains = np.empty((count, len(pool)), K.dtype), [], []
    for k in range(count):
        threads.checkpoint()
        gain = np.divide(g * g, 2 * distances, np.zeros(len(pool)), where=distances > least)
        if not gain[best := gain.argmax()] > 0:
            break
        chosen.append(best)
        gains.append(gain[best])
        L[k] = (K[best] - L[:k, best] @ L[:k]) / np.sqrt(distances[best])
        g -= L[k] * (g[best] / np.sqrt(distances[best]))
        distances -= L[k] ** 2
    return pool[chosen], np.minimum.accumulate(gains)
