"""`preset="semi"`: the default, and what it rejects or has no label for teaches too. docs/semi.md explains it."""

import numpy as np
from keras import ops

from keras_jump.backend import Tensor
from keras_jump.data.record import UNLABELLED
from keras_jump.data.source import Batch
from keras_jump.engine.method import Arrays, zeros
from keras_jump.engine.table import Columns, TableRows
from keras_jump.layers import mixup
from keras_jump.selection import estimating
from keras_jump.selection.default import Default
from keras_jump.selection.evidence import Evidence
from keras_jump.selection.noise_model import Explanation
from keras_jump.selection.preset import Lesson
from keras_jump.settings import Settings


class Semi(Default):
    """Trains on every sample: on its label as far as the noise allows, and for the rest on its likeliest class."""

    takes_unlabelled = True

    def blank_run(self) -> Arrays:
        return {**super().blank_run(), **zeros("mixup")}

    def lesson(self, batch: Batch, stored: TableRows) -> Lesson:
        """With mixup, a row holds two samples, and has a target for each."""
        if self.mixup is None or not self.network.takes_blends(batch.x):
            return super().lesson(batch, stored)
        (share, partners), target = self.mixup.draw(batch.x), self.target(batch, stored)
        rest = (1 - share) * self.run.tensor("mixup")
        own, other = (target._replace(weights=part * target.weights) for part in (1 - rest, rest))
        targets = [own, mixup.reordered(other, partners)]
        return Lesson(mixup.blend(batch.x, 1 - rest, partners), lambda outputs: targets)

    def labels_to_show(self, batch: Batch, stored: TableRows) -> Tensor:
        return ops.where(batch.labels >= 0, batch.labels, ops.cast(stored["suggested"], batch.labels.dtype))

    def wanted(self, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Mixup holds back learning as well as memorising, so it is as strong as the labels are poor."""
        self.run.put(mixup=1 - (self.table.column("quality") * (labels != UNLABELLED)).mean())
        return np.asarray((labels != UNLABELLED) | (self.table.column("belief") > 0))

    def shares(self, seen: Evidence, explained: Explanation, rival: np.ndarray, labels: np.ndarray) -> Columns:
        """What the label leaves goes to the likeliest class, if the network is sure of that. A guess would stick."""
        known = labels >= 0
        given, suggested = (share * known for share in super().shares(seen, explained, rival, labels).values())
        rival = np.where(known, rival, explained.in_candidates.argmax(0))
        own, other = explained.beliefs[0] * known, np.take_along_axis(explained.beliefs, rival, 0)[0]
        is_sure = np.maximum(own, other) > self.settings.least_sureness
        left = np.where(known, float(self.selecting), 1) * (1 - given - suggested) * is_sure
        return {
            "given_share": given + left * own * (own >= other),
            "suggested_share": suggested + left * other * (own < other),
            "suggested": np.take_along_axis(seen.classes, rival, 0)[0],
        }

    def estimate(self, seen: Evidence, worth: float) -> estimating.Estimate:
        """Noise shows where a network is sure. One that teaches itself grows evenly sure, which must not undo that."""
        fresh, rates = super().estimate(seen, worth), self.run.get("noise_rates")
        if not self.selecting:
            return fresh
        sample = seen[estimating.spread(len(seen), self.settings.most_fitted)]
        return estimating.Estimate(*(noise.with_at_least(rates, sample) for noise in fresh))

    def may_presume(self) -> bool:
        """As early as the default does. The longer warm-up is to keep the network from teaching itself."""
        if (is_over := super().may_presume()) or self.settings.warmup_epochs is not None:
            return is_over
        share_done = self.settings.warmup_share * (self.state.epochs_done + 1) / float(self.run.get("warmup_epochs"))
        return share_done >= Settings.warmup_share

    def verdicts(self) -> np.ndarray:
        return self.table.column("quality") >= self.settings.reject_below
