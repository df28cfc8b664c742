"""Each vector's nearest ones, in a time that grows only as the samples do."""

from collections.abc import Iterator

import numpy as np
import scipy.sparse

from keras_jump.workflow.features.likeness import Vectors

CELL = 800  # Past four times as many vectors, the space is cut into cells of about this many.


def narrowed(vectors: Vectors, width: int) -> np.ndarray:
    """Dense. Wider ones are folded with random signs, which keeps their distances on average."""
    if (size := vectors.shape[1]) > width:
        signs = np.random.default_rng(0).choice(np.array([-1, 1], "float32"), size)
        vectors = vectors @ scipy.sparse.csr_array((signs, (np.arange(size), np.arange(size) % width)))
    return np.ascontiguousarray(vectors.toarray() if scipy.sparse.issparse(vectors) else vectors, "float32")


def nearest(among: np.ndarray, count: int, queries: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The distances and the rows, nearest first. Without `queries`, for each of `among` and leaving out itself."""
    from sklearn.neighbors import NearestNeighbors

    distances, rows = NearestNeighbors(n_neighbors=count, algorithm="brute").fit(among).kneighbors(queries)
    return distances, rows


def neighbourhoods(vectors: np.ndarray) -> Iterator[np.ndarray]:
    """Sets of rows, such that two vectors that are close are nearly always together in one."""
    from sklearn.cluster import KMeans

    if len(vectors) <= 4 * CELL:
        yield np.arange(len(vectors))
        return
    count = len(vectors) // CELL
    some = np.random.default_rng(0).choice(len(vectors), 100 * count, replace=False)
    centres = KMeans(count, init="random", n_init=1, max_iter=5, random_state=0).fit(vectors[some]).cluster_centers_
    cells = nearest(centres, 2, vectors)[1].ravel()  # A border between two cells then parts no pair.
    yield from np.split(np.argsort(cells, kind="stable") // 2, np.cumsum(np.bincount(cells))[:-1])
