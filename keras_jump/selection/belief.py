"""What the network believes a sample's class to be, averaged over its visits, in a few numbers."""

import numpy as np
from keras import ops

from keras_jump.backend import Tensor
from keras_jump.engine.table import TableRows

RIVALS = 5  # Other classes remembered for each sample. The rest share what is left evenly.
# The weight of one visit in the average. Visits that only score a sample are rarer, and steadier.
TRAINED_WEIGHT, SCORED_WEIGHT = 0.3, 0.6
CODE_SHARE = 0.25  # The Hadamard head's say in one visit's evidence.


def blank_row(num_classes: int) -> dict[str, np.ndarray]:
    number, rivals = np.zeros((), "float32"), np.zeros(min(RIVALS, num_classes - 1), "float32")
    return {"visits": number, "belief": number, "rivals": rivals, "rival_belief": rivals}


def evidence(probabilities: Tensor, code_similarities: Tensor) -> Tensor:
    """Both heads' class probabilities as one. Codes are orthogonal, so similarities estimate them."""
    from_code = ops.relu(code_similarities) + 1e-6
    return (1 - CODE_SHARE) * probabilities + CODE_SHARE * from_code / ops.sum(from_code, axis=1, keepdims=True)


def update(stored: TableRows, probabilities: Tensor, given: Tensor, trained: bool) -> TableRows:
    """Folds one visit's `(batch, classes)` probabilities into the rows. `given` is the one-hot label."""
    num_classes, rivals = given.shape[1], stored["rivals"].shape[1]
    rest = (1 - stored["belief"] - ops.sum(stored["rival_belief"], axis=1))[:, None] / max(1, num_classes - 1 - rivals)
    listed = ops.one_hot(ops.cast(stored["rivals"], "int32"), num_classes, dtype="float32")
    before = rest + ops.sum(listed * (stored["rival_belief"] - rest)[:, :, None], axis=1)
    before = ops.where(given > 0, stored["belief"][:, None], before)

    weight = ops.where(stored["visits"][:, None] > 0, TRAINED_WEIGHT if trained else SCORED_WEIGHT, 1.0)
    after = before + weight * (probabilities - before)
    rival_belief, rival_classes = ops.top_k(after - 2 * given, rivals)
    return {
        "visits": stored["visits"] + 1,
        "belief": ops.sum(after * given, axis=1),
        "rivals": ops.cast(rival_classes, "float32"),
        "rival_belief": rival_belief,
    }
