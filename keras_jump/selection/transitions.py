"""The noise between classes, in a form that a training step can use. docs/default-rule.md describes it."""

import numpy as np
import scipy.sparse
from keras import ops

from keras_jump.backend import Tensor
from keras_jump.engine.named_variables import NamedVariables
from keras_jump.selection.posterior import Beliefs

SOURCES = 4  # The true classes that are remembered for each label, its own among them.
MOST_NOISE, LEAST_NOISE = 0.95, 1e-3
CERTAINTY = 4  # A sample counts by this power of its top belief, so that little of the model's confusion is counted.
DEVIATIONS = 4  # A pair of classes must stand out from the background by this many standard errors.
OUTVOTING = 0.9  # Noise is taken never to outvote the truth.
RATE, RATE_SAMPLES = 0.3, 10_000  # How far an epoch of up to this many samples moves the estimate.


class Transitions:
    """The chance `T[k, y]` that class `k` is labelled `y`: a background for each label, and a few sources above it.

    All its state is in the run's variables.
    """

    def __init__(self, run: NamedVariables, num_classes: int) -> None:
        self.run, self.num_classes = run, num_classes

    def blank_run(self) -> dict[str, np.ndarray]:
        """No noise."""
        sources, excess = np.zeros((2, self.num_classes, min(SOURCES, self.num_classes)), "float32")
        sources[:, 0], excess[:, 0] = np.arange(self.num_classes), 1
        return {"noise_background": np.zeros_like(excess[:, 0]), "noise_sources": sources, "noise_excess": excess}

    def assume(self, noise: float, label_shares: np.ndarray) -> None:
        """Takes a share `noise` of the labels to have been drawn at random."""
        self._put(noise * label_shares, (1 - noise) * scipy.sparse.eye_array(self.num_classes))

    def posterior(self, labels: Tensor, probabilities: Tensor) -> Tensor:
        """The class given the label too. As a target, it has the gradient of the label's likelihood."""
        joint = (probabilities + 1e-12) * self.likelihoods(labels)
        return joint / ops.sum(joint, axis=1, keepdims=True)

    def likelihoods(self, labels: Tensor) -> Tensor:
        """`T[k, label]` for every class `k`, as `(batch, classes)`. For use in a step."""
        background, sources, excess = (
            ops.take(self.run.tensor(f"noise_{name}"), labels, axis=0) for name in ("background", "sources", "excess")
        )
        listed = ops.one_hot(ops.cast(sources, "int32"), self.num_classes, dtype="float32")
        return background[:, None] + ops.sum(listed * excess[:, :, None], axis=1)

    def label_chances(self, beliefs: Beliefs) -> np.ndarray:
        """The chance that the beliefs and the noise together give each sample its label."""
        labels = np.broadcast_to(beliefs.labels, beliefs.classes.shape).ravel()
        excess = self._excess()[beliefs.classes.ravel(), labels].reshape(beliefs.classes.shape)
        return np.asarray(self.run.get("noise_background")[beliefs.labels] + (beliefs.probabilities * excess).sum(0))

    def most_gain(self) -> float:
        """How much likelier than by chance a memorised label is, in nats, if the classes are even."""
        right = self.run.get("noise_background") + self.run.get("noise_excess")[:, 0]
        return float(np.log(right.sum()))

    def refit(self, beliefs: Beliefs) -> None:
        """Moves the estimate towards what the beliefs show."""
        rate = 1 - (1 - RATE) ** max(1, len(beliefs.labels) / RATE_SAMPLES)
        background, excess = estimate(beliefs)
        self._put(
            (1 - rate) * self.run.get("noise_background") + rate * background,
            (1 - rate) * self._excess() + rate * excess,
        )

    def _excess(self) -> scipy.sparse.csr_array:
        sources, excess = self.run.get("noise_sources").astype("int64"), self.run.get("noise_excess")
        labels = np.arange(self.num_classes).repeat(sources.shape[1])
        return scipy.sparse.csr_array((excess.ravel(), (sources.ravel(), labels)), shape=(self.num_classes,) * 2)

    def _put(self, background: np.ndarray, excess: scipy.sparse.sparray) -> None:
        """Keeps each label's own class, and its largest other sources."""
        pairs = excess.tocoo()
        order = np.lexsort((-pairs.data, pairs.row != pairs.col, pairs.col))
        labels = pairs.col[order]
        ranks = np.arange(len(order)) - np.searchsorted(labels, labels)
        listed = np.zeros((2, self.num_classes, min(SOURCES, self.num_classes)))
        kept = ranks < listed.shape[2]
        listed[:, labels[kept], ranks[kept]] = pairs.row[order][kept], pairs.data[order][kept]
        self.run.put(noise_background=background, noise_sources=listed[0], noise_excess=listed[1])


def estimate(beliefs: Beliefs) -> tuple[np.ndarray, scipy.sparse.sparray]:
    """`T` as a background for each label and a `(true class, label)` matrix of what lies above it.

    A weak model's confusion looks like noise between pairs, and a model that is corrected for such noise never
    learns to tell the pair apart. So only the pairs that clearly stand out are believed.
    """
    size, shares = beliefs.num_classes, beliefs.label_shares()
    predicted, weights = beliefs.likeliest[0], beliefs.likeliest[1].astype("float64") ** CERTAINTY
    totals = np.bincount(predicted, weights, size) + 1e-30
    samples = totals**2 / (np.bincount(predicted, weights**2, size) + 1e-30)  # The effective number in each class.
    other = predicted != beliefs.labels
    pairs = scipy.sparse.coo_array(
        (weights[other] / totals[predicted[other]], (predicted[other], beliefs.labels[other])), shape=(size, size)
    )
    pairs.sum_duplicates()
    classes, labels, seen = pairs.row, pairs.col, pairs.data
    excess = np.zeros_like(seen)
    for _ in range(4):  # The background is what the pairs leave, and they are what stands above the background.
        noise = samples[classes] @ (seen - excess) / (samples @ (1 - shares) + 1e-30)
        noise = np.clip(noise, LEAST_NOISE, MOST_NOISE)
        above = (seen - noise * shares[labels]).clip(1e-12)
        excess = (above - DEVIATIONS**2 * seen / samples[classes] / above).clip(0)
    flipped, largest = np.bincount(classes, excess, size), np.zeros(size)
    np.maximum.at(largest, classes, excess)
    scale = np.minimum(1, (1 - noise) / (flipped + largest / OUTVOTING + 1e-30))
    pairs.data = excess * scale[classes]
    return noise * shares, pairs + scipy.sparse.diags_array(1 - noise - scale * flipped)
