"""`preset="paper"`: each visit's own verdict masks a later visit. docs/paper.md describes it."""

import numpy as np
from keras import ops

from keras_jump.backend import Tensor
from keras_jump.data.source import Batch, EpochPlan, Source
from keras_jump.engine.network import Outputs, Target
from keras_jump.engine.table import Columns, TableRows
from keras_jump.selection.findings import Findings
from keras_jump.selection.preset import Lesson, Preset, is_due, phases


class Paper(Preset):
    """Every sample is forwarded each epoch, and its stored flag masks its loss."""

    def lesson(self, batch: Batch, stored: TableRows) -> Lesson:
        def targets(outputs: Outputs) -> list[Target]:
            flags = self.new_flags(batch, stored, outputs) if self.settings.jump_step == 1 else stored["flags"]
            mask = ops.maximum(ops.maximum(flags[:, 0], stored["confirmed"]), 1 - self.run.tensor("selecting"))
            return [Target(self.one_hot(batch.labels), batch.weights * mask)]

        return Lesson(batch.x, targets, may_be_empty=True)

    def evidence(self, batch: Batch, stored: TableRows, outputs: Outputs, *, trained: bool) -> TableRows:
        flags = self.new_flags(batch, stored, outputs)
        return {**super().evidence(batch, stored, outputs, trained=trained), "flags": flags}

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
        return [EpochPlan.training(np.ones(self.table.size, bool), pad=False)]

    def overrule(self, findings: Findings, columns: Columns, ids: np.ndarray) -> Findings:
        return findings.decided(columns["flags"][ids, -1] == 0)
