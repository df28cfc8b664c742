"""What the network believes a sample's class to be, averaged over its visits, in a few numbers."""

import numpy as np
from keras import ops

from keras_jump.backend import Tensor
from keras_jump.table import Rows

RIVALS = 5  # Other classes remembered for each sample. The rest share what is left evenly.
NEW_EVIDENCE = 0.3  # The weight of one visit in the average.
CODE_SHARE = 0.25  # The Hadamard head's say in one visit's evidence.


def blank_row(num_classes: int) -> dict[str, np.ndarray]:
    # float32 throughout, as GPUs have kernels to scatter it. It holds class numbers exactly.
    number, rivals = np.zeros((), "float32"), np.zeros(min(RIVALS, num_classes - 1), "float32")
    return {"visits": number, "belief": number, "rivals": rivals, "rival_belief": rivals, "taught": number}


def evidence(probabilities: Tensor, code_similarities: Tensor) -> Tensor:
    """Both heads' class probabilities as one. Codes are orthogonal, so similarities estimate them."""
    from_code = ops.relu(code_similarities) + 1e-6
    return (1 - CODE_SHARE) * probabilities + CODE_SHARE * from_code / ops.sum(from_code, axis=1, keepdims=True)


def update(stored: Rows, probabilities: Tensor, given: Tensor, leak: Tensor) -> Rows:
    """Folds one visit's `(batch, classes)` probabilities into the rows. `given` is the one-hot label.

    A network that memorises believes a label because it was taught it. So the label's
    log-odds may rise only by what exceeds `leak` times the amount taught.
    """
    rise = _log_odds(ops.sum(probabilities * given, axis=1)) - _log_odds(stored["belief"])
    discount = ops.minimum(ops.relu(rise), leak * stored["taught"])
    probabilities = probabilities * ops.exp(-discount[:, None] * given)
    probabilities = probabilities / ops.sum(probabilities, axis=1, keepdims=True)

    num_classes, rivals = given.shape[1], stored["rivals"].shape[1]
    rest = (1 - stored["belief"] - ops.sum(stored["rival_belief"], axis=1))[:, None] / max(1, num_classes - 1 - rivals)
    listed = ops.one_hot(ops.cast(stored["rivals"], "int32"), num_classes, dtype="float32")
    before = rest + ops.sum(listed * (stored["rival_belief"] - rest)[:, :, None], axis=1)
    before = ops.where(given > 0, stored["belief"][:, None], before)

    after = ops.where(stored["visits"][:, None] > 0, before + NEW_EVIDENCE * (probabilities - before), probabilities)
    rival_belief, rival_classes = ops.top_k(after - 2 * given, rivals)
    return {
        "visits": stored["visits"] + 1,
        "belief": ops.sum(after * given, axis=1),
        "rivals": ops.cast(rival_classes, "float32"),
        "rival_belief": rival_belief,
    }


def _log_odds(probability: Tensor) -> Tensor:
    probability = ops.clip(probability, 1e-6, 1 - 1e-6)
    return ops.log(probability / (1 - probability))
