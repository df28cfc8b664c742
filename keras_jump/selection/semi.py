"""The rule of `preset="semi"`, described in docs/semi.md."""

import numpy as np
from keras import ops

from keras_jump.backend import Tensor
from keras_jump.data.record import UNLABELLED
from keras_jump.data.source import NO_ID, Batch, EpochPlan, Source
from keras_jump.engine.network import Outputs, Target
from keras_jump.engine.table import Columns, TableRows
from keras_jump.layers import mixup
from keras_jump.selection import audit
from keras_jump.selection.default import HELD, Default, heaviness
from keras_jump.selection.posterior import Beliefs
from keras_jump.selection.preset import Lesson, is_due, phases
from keras_jump.settings import Settings

TABLE_SHARE = 0.6  # After warm-up, the table's say in a target.
CONFIDENCE_POWER = 2
SURE = 0.6, 0.8  # Between these means of the top belief, suggestions and mixup rise to their whole strength.
MEMORISED = 0.045  # Warm-up ends once the audit's gap is this share of what knowing every label would gain.
QUICK_TO_MEMORISE = 6, 12  # Between these lengths of warm-up, they stop being needed however unsure the model is.
TAKEOVER = 2, 4  # Between these multiples of warm-up's length, the table's say becomes whole.
SHORTEST_WARMUP = 5  # For that, a shorter one counts as this many epochs.
BLIND = 60, 140  # From this few held samples to this many, the audit comes to be able to see memorising.
FULL_MIXUP = 0.5  # From this share of rejected and unlabelled samples on, mixup has its whole strength.


class Semi(Default):
    """Trains on every sample: on its label as far as the noise allows, and on the class that the table suggests."""

    takes_unlabelled = True

    def blank_run(self) -> dict[str, np.ndarray]:
        strengths = {name: np.zeros((), "float32") for name in ("table_share", "mixup")}
        return {**super().blank_run(), **strengths}

    def lesson(self, batch: Batch, stored: TableRows) -> Lesson:
        """With mixup, a row holds two samples, and has a target for each."""
        x, parts = batch.x, [(batch.labels, batch.weights, stored)]
        if self.mixup is not None and self.network.takes_blends(x):
            share, partners = self.mixup.draw(x)
            rest = (1 - share) * self.run.tensor("mixup")
            other = mixup.reordered((batch.labels, rest * batch.weights, stored), partners)
            x, parts = mixup.blend(x, 1 - rest, partners), [(batch.labels, (1 - rest) * batch.weights, stored), other]

        def targets(outputs: Outputs) -> list[Target]:
            return [Target(self.targets(rows, y, outputs.probabilities), weights) for y, weights, rows in parts]

        return Lesson(x, targets, codes_train_backbone=False)

    def remember(self, batch: Batch, evidence: TableRows, *, trained: bool) -> None:
        if trained:  # After warm-up, what a step sees is a blend.
            batch = batch._replace(ids=ops.where(self.run.tensor("selecting") < 1, batch.ids, NO_ID))
        super().remember(batch, evidence, trained=trained)

    def labels_to_show(self, batch: Batch, stored: TableRows) -> Tensor:
        return ops.where(batch.labels >= 0, batch.labels, ops.cast(stored["suggested"], batch.labels.dtype))

    def targets(self, stored: TableRows, labels: Tensor, probabilities: Tensor) -> Tensor:
        posterior = self.transitions.posterior(ops.maximum(labels, 0), probabilities)
        posterior = ops.where(labels[:, None] >= 0, posterior, probabilities)
        given, suggested = self.one_hot(labels), self.suggested(stored, labels)
        # What the table is unsure of goes to the prediction itself, and so has no gradient.
        suggested += (1 - ops.sum(suggested, axis=1, keepdims=True)) * probabilities
        targets = posterior + self.run.tensor("table_share") * (suggested - posterior)
        return ops.where((stored["confirmed"] > 0)[:, None], given, targets)

    def plan(self, source: Source, rng: np.random.Generator, epochs_left: int) -> EpochPlan:
        plan, unlabelled = super().plan(source, rng, epochs_left), source.record.labels == UNLABELLED
        epoch = int(self.run.get("epochs_done"))
        if not self.selecting:
            if epoch == 0 and self.settings.warmup_epochs is None:
                self._shorten_warmup(self._caution(unlabelled))
            return EpochPlan(plan.train & ~unlabelled, plan.score)
        columns = self.table.columns()
        self._set_shares(columns, epoch, unlabelled)
        rate, unvisited = self.run.get("refresh_rate") or self.settings.rescore_rate, columns["visits"] == 0
        due = is_due(epoch, phases(np.arange(self.table.size)), rate) | (epoch == self.run.get("warmup_epochs"))
        return EpochPlan(~(unlabelled & unvisited), due | unvisited)

    def _caution(self, unlabelled: np.ndarray) -> float:
        """From 0 to 1. Where the audit is too small to see memorising, that is taken to be quick."""
        held = np.count_nonzero(self.table.column("audit") == HELD)
        return float((1 - unlabelled.mean()) * np.interp(held, BLIND, (1, 0)))

    def _shorten_warmup(self, caution: float) -> None:
        if self.settings.warmup_share > Settings.warmup_share:
            kept = 1 - caution * (1 - Settings.warmup_share / self.settings.warmup_share)
            self.run.put(warmup_epochs=max(1, round(kept * self.run.get("warmup_epochs"))))

    def _set_shares(self, columns: Columns, epoch: int, unlabelled: np.ndarray) -> None:
        """The table's share of this epoch's targets, and the part of mixup's that is used."""
        caution = self._caution(unlabelled)
        strength = max(caution, self._strength(columns, epoch))
        # Any say that a rejected label keeps gets it memorised in the end.
        warmups = epoch / max(SHORTEST_WARMUP, float(self.run.get("warmup_epochs")))
        table_share = max(caution, np.interp(warmups, TAKEOVER, (TABLE_SHARE * strength, 1)))
        doubted = (unlabelled | (columns["flags"][:, 0] == 0)).mean()
        self.run.put(table_share=table_share, mixup=strength * min(1, doubted / FULL_MIXUP))

    def _strength(self, columns: Columns, epoch: int) -> float:
        """Suggestions and mixup hold back learning as well as memorising, so a model that still learns gets less."""
        warmup_epochs = float(self.run.get("warmup_epochs"))
        top_beliefs = np.maximum(columns["belief"], columns["rival_belief"][:, 0])
        sure = float(np.interp(top_beliefs.sum() / max(1, np.count_nonzero(columns["visits"])), SURE, (0.1, 1)))
        if self.run.get("stalled"):
            return max(sure, float(np.interp(warmup_epochs, QUICK_TO_MEMORISE, (1, 0))))
        return sure * min(1, (epoch + 1 - warmup_epochs) / max(1, warmup_epochs))

    def update_transitions(self, beliefs: Beliefs) -> None:
        if heaviness(1, beliefs.label_shares()) < 1:  # Between two classes, noise looks just like confusion.
            super().update_transitions(beliefs)
        else:
            self.transitions.refit(beliefs)

    def has_stalled(self, result: audit.Audit, last_gain: float, gain_before_last: float) -> bool:
        """This warm-up does no harm until the network memorises, if the audit is large enough to see that."""
        if result.vagueness > audit.PRECISE:
            return super().has_stalled(result, last_gain, gain_before_last)
        least_gap = max(result.error, 0.1 * result.gain, MEMORISED * self.transitions.most_gain())
        return result.gap > least_gap and result.learns_less_than_it_memorises(last_gain)

    def suggest(
        self, columns: Columns, judged: np.ndarray, beliefs: Beliefs, posterior: np.ndarray, softness: np.ndarray
    ) -> None:
        self._suggest_likeliest(columns, judged, beliefs)

    def complete_targets(self, columns: Columns, labels: np.ndarray, trusted: np.ndarray) -> None:
        rows = np.flatnonzero((labels == UNLABELLED) & (columns["visits"] > 0))
        if len(rows):
            beliefs = Beliefs.of(columns, labels, self.num_classes, rows).lifted(self.run.get("class_shares"))
            self._suggest_likeliest(columns, rows, beliefs)
        columns["given_share"][:] = trusted & (labels >= 0)
        columns["suggested_share"] *= 1 - columns["given_share"]

    def _suggest_likeliest(self, columns: Columns, rows: np.ndarray, beliefs: Beliefs) -> None:
        columns["suggested"][rows], columns["suggested_share"][rows] = beliefs.sharpened(CONFIDENCE_POWER).likeliest
