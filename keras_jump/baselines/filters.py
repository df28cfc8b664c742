"""Methods that now and then choose the training set from the geometry of the features."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import scipy.sparse.csgraph
import scipy.stats
from keras import ops
from sklearn.neighbors import NearestNeighbors

from keras_jump.baselines.baseline import Baseline, register
from keras_jump.baselines.mixture import chance_of_lower
from keras_jump.data.source import Batch, Source
from keras_jump.engine.table import TableRows


class FeatureFilter(Baseline):
    """Filters after `start` of the run and then every `period`, and trains on what is kept."""

    def filter(self, features: np.ndarray, labels: np.ndarray, previous: np.ndarray | None) -> np.ndarray:
        """The mask of the samples to keep, given the last one if there was any."""
        raise NotImplementedError

    def judge_step(self, batch: Batch) -> TableRows:
        return {"features": ops.cast(self._network.members[0].features(batch.x), "float32")}

    def select(self, source: Source, epoch: int) -> np.ndarray:
        since = epoch - self.epoch_at(self.options.start)
        if since >= 0 and since % self.epoch_at(self.options.period) == 0:
            (ids, judged), flags = self.judge_all(source), self.state.table.column("flags")
            flags[ids, 0] = self.filter(judged["features"], judged["label"], flags[ids, 0] > 0 if since else None)
            self.state.table.set_columns(flags=flags)
        return self.selected


@register
class FINE(FeatureFilter):
    """Keeps the samples that lie along their class's main direction (Kim et al., 2021)."""

    @dataclasses.dataclass(frozen=True)
    class Options(Baseline.Options):
        optimizer: str = "sgd"
        learning_rate: float = 0.02
        weight_decay: float = 1e-3
        decay_from: float = 1.0
        drops: Sequence[float] = (1 / 3, 2 / 3)
        drop_factor: float = 0.01
        start: float = 1 / 3
        period: float = 1 / 12

    def filter(self, features: np.ndarray, labels: np.ndarray, previous: np.ndarray | None) -> np.ndarray:
        kept = np.ones(len(labels), bool)
        for members in (np.flatnonzero(labels == label) for label in np.unique(labels)):
            own = features[members].astype("float64")
            basis = own if previous is None or not previous[members].any() else own[previous[members]]
            direction = np.linalg.eigh(basis.T @ basis).eigenvectors[:, -1]
            alignment = np.abs(own @ direction) / np.maximum(np.linalg.norm(own, axis=1), 1e-12)
            kept[members] = chance_of_lower(-alignment, rounds=100, tolerance=1e-6, added_variance=1e-6) > 0.5
        return kept


@register
class TopoFilter(FeatureFilter):
    """Keeps each class's largest connected cluster, less those whom their neighbours outvote (Wu et al., 2020)."""

    @dataclasses.dataclass(frozen=True)
    class Options(Baseline.Options):
        """A sample has `links` neighbours in the graph, and needs the votes of `agreement` times `voters`."""

        weight_decay: float = 1e-4
        decay_from: float = 1.0
        drops: Sequence[float] = (1 / 3, 2 / 3)
        drop_factor: float = 0.5
        start: float = 1 / 6
        period: float = 1 / 36
        links: int = 4
        voters: int = 32
        agreement: float = 0.5

    def filter(self, features: np.ndarray, labels: np.ndarray, previous: np.ndarray | None) -> np.ndarray:
        chosen = self._largest_clusters(features, labels)
        candidates = np.flatnonzero(chosen if previous is None else chosen | previous)
        # A small class could never gather the votes of a full poll.
        voters = min(self.options.voters, len(candidates) - 1, np.unique_counts(labels).counts.min())
        neighbours = NearestNeighbors(n_neighbors=voters).fit(features[candidates]).kneighbors(return_distance=False)
        own = labels[candidates]
        winner, votes = scipy.stats.mode(np.column_stack([own, own[neighbours]]), axis=1)
        kept = np.zeros(len(labels), bool)
        kept[candidates] = (winner == own) & (votes >= self.options.agreement * voters)
        return kept

    def _largest_clusters(self, features: np.ndarray, labels: np.ndarray) -> np.ndarray:
        nearest = NearestNeighbors(n_neighbors=min(self.options.links, len(labels) - 1))
        graph = nearest.fit(features).kneighbors_graph().tocoo()
        graph.data[labels[graph.row] != labels[graph.col]] = 0
        graph.eliminate_zeros()
        cluster = scipy.sparse.csgraph.connected_components(graph, directed=False)[1]
        return np.isin(cluster, [np.bincount(cluster[labels == label]).argmax() for label in np.unique(labels)])
