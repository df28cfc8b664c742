"""`preset="paper"`: each visit's own verdict masks a later visit. docs/paper.md describes it."""

from collections.abc import Sequence

import numpy as np
from keras import ops

from keras_jump.backend import Tensor
from keras_jump.data.source import Batch, EpochPlan, Source
from keras_jump.engine.method import Arrays, Logs, zeros
from keras_jump.engine.network import Outputs, Target
from keras_jump.engine.table import TableRows
from keras_jump.selection import estimating, evidence
from keras_jump.selection.evidence import Evidence
from keras_jump.selection.preset import Lesson, Preset
from keras_jump.selection.report import conclusions

PHASES = 1009
VISIT_WEIGHT = 0.3  # Of one visit in a sample's belief, which ranks the labels in the report.


def phases(ids: Tensor) -> Tensor:
    """Spreads ids evenly from 0 to `PHASES - 1`, in golden-ratio steps."""
    return ids % PHASES * 624 % PHASES


def is_due(turn: Tensor, phase: Tensor, rate: Tensor) -> Tensor:
    """True on a share `rate` of successive turns, evenly spaced, and staggered by `phases`."""
    return (turn * rate + (phase + 0.5) / PHASES) % 1 + rate >= 1


class Paper(Preset):
    """Every sample is forwarded each epoch, and its stored flag masks its loss."""

    def blank_row(self) -> Arrays:
        return {**super().blank_row(), **zeros("visits")}

    def lesson(self, batch: Batch, stored: TableRows) -> Lesson:
        def targets(outputs: Outputs) -> list[Target]:
            flags = self.new_flags(batch, stored, outputs) if self.settings.jump_step == 1 else stored["flags"]
            mask = ops.maximum(ops.maximum(flags[:, 0], stored["confirmed"]), 1 - self.run.tensor("selecting"))
            return [Target(self.one_hot(batch.labels), batch.weights * mask, batch.ids, batch.ids)]

        return Lesson(batch.x, targets, codes_train_backbone=True, may_be_empty=True)

    def evidence(self, batch: Batch, stored: TableRows, outputs: Outputs, targets: Sequence[Target]) -> TableRows:
        before = evidence.from_rows(stored, self.one_hot(batch.labels))
        beliefs = before + ops.where(stored["visits"] > 0, VISIT_WEIGHT, 1.0)[:, None] * (
            outputs.probabilities - before
        )
        verdicts = {"flags": self.new_flags(batch, stored, outputs), "visits": stored["visits"] + 1}
        return {**self.seen(batch, outputs, beliefs), **verdicts}

    def looks_clean(self, batch: Batch, outputs: Outputs) -> Tensor:
        """The single-loss criterion: the Hadamard head has learned the label, or the classifier predicts it."""
        learned = self.network.bit_variance(outputs, self.one_hot(batch.labels)) < self.settings.threshold
        return learned | ops.equal(ops.argmax(outputs.probabilities, axis=1), batch.labels)

    def new_flags(self, batch: Batch, stored: TableRows, outputs: Outputs) -> Tensor:
        """Each row's queue of verdicts, with this visit's at its end if it is due."""
        flags, verdict = stored["flags"], ops.cast(self.looks_clean(batch, outputs), "float32")[:, None]
        rate = self.run.tensor("refresh_rate")
        due = is_due(stored["visits"], ops.cast(phases(batch.ids), "float32"), ops.where(rate > 0, rate, 1.0))
        # The first verdict has no earlier ones to queue behind.
        first = ops.equal(stored["visits"], 0)
        in_warmup = ops.equal(self.run.tensor("selecting"), 0)
        if self.settings.initial_table == "warmup":
            due = due | in_warmup | first
        else:
            first = ops.equal(self.run.tensor("epochs_done"), self.run.tensor("warmup_epochs"))
            first = ops.logical_and(first, ops.full_like(due, self.settings.initial_table == "instant"))
            due = (due | first) & ~in_warmup
        queued = ops.where(first[:, None], verdict, ops.concatenate([flags[:, 1:], verdict], axis=1))
        return ops.where(due[:, None], queued, flags)

    def plan_epoch(self, source: Source, rng: np.random.Generator, epochs_left: int) -> list[EpochPlan]:
        if not self.selecting and self.state.epochs_done >= self.run.get("warmup_epochs"):
            self.start_selecting()
        if self.state.epochs_done == 0 and self.settings.initial_table != "warmup":
            share = 0.5 if self.settings.initial_table == "random" else 1.0
            self.table.set_columns(flags=rng.random((self.table.size, 1)) < share)
        self.is_last_epoch = epochs_left == 1
        return [EpochPlan(np.ones(self.table.size, bool), pad=False)]

    def review_epoch(self, source: Source) -> Logs:
        """The method has only flags. The report's qualities follow from them and the beliefs."""
        if self.is_last_epoch or self.judging_is_due(source):
            labels, columns = source.record.labels, self.table.columns()
            ids = np.flatnonzero(columns["visits"] > 0)
            seen = Evidence.of(columns, labels, self.num_classes)[ids]
            self.keep(noise := estimating.from_verdicts(seen, self.issues()[ids], self.settings))
            self.table.set_rows(ids, **conclusions(seen, noise.explain(seen)))
        self.state.average.keep()
        return super().review_epoch(source)

    def issues(self) -> np.ndarray:
        return np.asarray(self.table.column("flags")[:, -1] == 0)
