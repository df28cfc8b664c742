"""The published rule: each visit's own verdict, used at a later visit."""

import numpy as np
from keras import ops

from keras_jump.backend import Tensor
from keras_jump.data.source import EpochPlan, Source
from keras_jump.selection.findings import Findings
from keras_jump.selection.rule import Rule, is_due, phases
from keras_jump.table import Columns, Rows


class SingleLossRule(Rule):
    """Every sample is forwarded each epoch, and its stored flag masks its loss."""

    masks_batches = True

    def mask(self, stored: Rows, written: Rows) -> Tensor:
        flags = (written if self.settings.jump_step == 1 else stored)["flags"][:, 0]
        trusted = ops.maximum(flags, stored["confirmed"])
        return ops.maximum(trusted, 1 - self.run.tensor("selecting"))

    def new_flags(self, stored: Rows, ids: Tensor, looks_clean: Tensor) -> Rows:
        flags, verdict = stored["flags"], ops.cast(looks_clean, "float32")[:, None]
        rate = self.run.tensor("refresh_rate")
        phase = ops.cast(phases(ids), "float32")
        due = is_due(stored["visits"], phase, ops.where(rate > 0, rate, 1.0))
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
        return {"flags": ops.where(due[:, None], queued, flags)}

    def plan(self, source: Source, rng: np.random.Generator, epochs_left: int) -> EpochPlan:
        if not self.selecting and self.run.get("epochs_done") >= self.run.get("warmup_epochs"):
            self.start_selecting()
        if self.run.get("epochs_done") == 0 and self.settings.initial_table != "warmup":
            share = 0.5 if self.settings.initial_table == "random" else 1.0
            self.table.set_columns(flags=rng.random((self.table.size, 1)) < share)
        return EpochPlan.training(np.ones(self.table.size, bool), pad=False)

    def overrule(self, findings: Findings, columns: Columns, ids: np.ndarray) -> Findings:
        return findings.decided(columns["flags"][ids, -1] == 0)
