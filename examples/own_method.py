"""A method of your own: keras-jump bench --dataset digits --method examples/own_method.py:q=0.5,ce --out results"""

import dataclasses

from keras import ops

from keras_jump.baselines import Baseline, cross_entropy, mean_over


class GeneralisedCrossEntropy(Baseline):
    """Zhang and Sabuncu (2018): a loss that lets go of the labels that the network finds unlikely."""

    @dataclasses.dataclass(frozen=True)
    class Options(Baseline.Options):
        q: float = 0.7

    def objective(self, batch, logits, stored):
        losses = (1 - ops.exp(-self.options.q * cross_entropy(batch, logits[0]))) / self.options.q
        return mean_over(batch, 1.0, losses), {}
