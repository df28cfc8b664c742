"""What every preset answers: what a visit teaches, what it leaves in the table, and which samples an epoch visits."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from keras import ops

from keras_jump.backend import Nest, Tensor
from keras_jump.data.held_out import HeldOut
from keras_jump.data.record import UNLABELLED
from keras_jump.data.source import NO_ID, Batch, Source
from keras_jump.engine.method import Arrays, Logs, Method, zeros
from keras_jump.engine.network import Outputs, Target, TwoHeads
from keras_jump.engine.state import State
from keras_jump.engine.steps import Steps
from keras_jump.engine.table import Columns, TableRows
from keras_jump.layers.mixup import MixUp
from keras_jump.selection import belief
from keras_jump.selection.findings import Findings
from keras_jump.selection.posterior import Beliefs

NOTHING_LEARNED = (
    "Nothing could be learned: on samples that were held out of training, the model did no better than chance. "
    "The labels may be random or out of step with the inputs, or the model may need more epochs, scaled inputs "
    "or another learning rate. No label can be judged, so none is flagged and `noise_rate` is NaN."
)
PHASES = 1009


def phases(ids: Tensor) -> Tensor:
    """Spreads ids evenly from 0 to `PHASES - 1`, in golden-ratio steps."""
    return ids % PHASES * 624 % PHASES


def is_due(turn: Tensor, phase: Tensor, rate: Tensor) -> Tensor:
    """True on a share `rate` of successive turns, evenly spaced, and staggered by `phases`."""
    return (turn * rate + (phase + 0.5) / PHASES) % 1 + rate >= 1


class Lesson(NamedTuple):
    """What one step trains on.

    Attributes:
        targets: Given the step's own outputs, what to move them towards.
        codes_train_backbone: Whether the Hadamard head's loss reaches the backbone.
        may_be_empty: Whether every row may have been masked, in which case no step is taken.
    """

    x: Nest
    targets: Callable[[Outputs], Sequence[Target]]
    codes_train_backbone: Tensor = True
    may_be_empty: bool = False


class Preset(Method):
    """A warm-up, and then selection. It keeps nothing itself: all that it learns is in the state."""

    def __init__(self, network: TwoHeads, state: State, steps: Steps, mixup: MixUp | None = None) -> None:
        self.network, self.state, self.steps, self.mixup = network, state, steps, mixup
        self.settings, self.num_classes = network.settings, network.num_classes
        self.table, self.run = state.table, state.run

    def blank_row(self) -> Arrays:
        """`flags` holds the verdicts, the next to be used first."""
        return {
            **belief.blank_row(self.num_classes),
            "variance": np.ones((), "float32"),
            "flags": np.zeros(max(1, self.settings.jump_step - 1), "float32"),
            **zeros("confirmed"),
        }

    def blank_run(self) -> Arrays:
        return {**super().blank_run(), **zeros("selecting", "warmup_epochs", "nothing_learned")}

    # Within a step.

    def lesson(self, batch: Batch, stored: TableRows) -> Lesson:
        raise NotImplementedError

    def evidence(self, batch: Batch, stored: TableRows, outputs: Outputs, *, trained: bool) -> TableRows:
        """The columns that this visit leaves for later ones."""
        given = self.one_hot(batch.labels)
        similarities = self.network.hadamard_head.similarities(ops.tanh(outputs.code_logits))
        updated = belief.update(stored, belief.evidence(outputs.probabilities, similarities), given, trained)
        return {**updated, "variance": self.network.bit_variance(outputs, given)}

    def remember(self, batch: Batch, evidence: TableRows, *, trained: bool) -> None:
        """Writes the evidence into the table, unless the network has diverged."""
        finite = ops.isfinite(evidence["belief"] + evidence["variance"])
        self.table.write(ops.where(finite, batch.ids, NO_ID), evidence)

    def labels_to_show(self, batch: Batch, stored: TableRows) -> Tensor:
        """For Keras's metrics, which need a label in every row."""
        return batch.labels

    def one_hot(self, labels: Tensor) -> Tensor:
        """A sample with no label stands under class 0 in the table."""
        return ops.one_hot(ops.maximum(ops.cast(labels, "int32"), 0), self.num_classes, dtype="float32")

    # Between epochs.

    @property
    def selecting(self) -> bool:
        return bool(self.run.get("selecting"))

    @property
    def nothing_learned(self) -> bool:
        return bool(self.run.get("nothing_learned"))

    @property
    def selected(self) -> np.ndarray:
        chosen = (self.table.column("flags")[:, 0] + self.table.column("confirmed") > 0) | (not self.selecting)
        return np.asarray(chosen if self.state.record is None else chosen & (self.state.record.labels != UNLABELLED))

    def begin_run(self, epochs: int, confirmed: np.ndarray | None) -> None:
        if self.state.epochs_done == 0:
            given = self.settings.warmup_epochs
            self.run.put(warmup_epochs=max(1, round(self.settings.warmup_share * epochs)) if given is None else given)
        if confirmed is not None:
            self.table.set_columns(confirmed=confirmed)

    def start_selecting(self) -> None:
        self.run.put(selecting=1, nothing_learned=0, warmup_epochs=self.state.epochs_done)

    def review_epoch(self, source: Source) -> Logs:
        return {"trusted": float(self.selected[source.record.labels >= 0].mean())}

    def loss_changed_meaning(self) -> bool:
        return self.selecting and bool(self.state.epochs_done == self.run.get("warmup_epochs") + 1)

    def move_to_next_phase(self) -> bool:
        if self.selecting or self.settings.warmup_epochs is not None or self.nothing_learned:
            return False
        self.start_selecting()  # Progress has stalled, which is the time to select rather than to stop.
        return True

    # The report.

    @property
    def smoothing(self) -> float:
        """The label smoothing that the targets have."""
        return 0.0

    def findings(self, held: HeldOut | None = None) -> tuple[np.ndarray, Findings]:
        """The ids whose labels are known, or else those of `held`, and what the evidence says of them."""
        labels, columns = self._judged_labels(), self.table.columns()
        ids = np.flatnonzero(labels >= 0)
        findings = Findings.estimate(self._beliefs(columns, labels, ids), self.smoothing)
        unquestioned = (columns["confirmed"] > 0) | (columns["visits"] == 0)
        findings = self.overrule(findings, columns, ids).confirm(unquestioned[ids])
        if held is not None:
            scored = self.steps.score(held, "judge_step")
            new = Beliefs.of(scored, scored["label"], self.num_classes)
            ids, findings = scored["id"], findings.for_new_samples(new, self.smoothing)
        return ids, findings.decided(np.zeros(len(ids), bool)) if self.nothing_learned else findings

    def probabilities(self) -> np.ndarray:
        """Every id's belief in each class; even where nothing is known."""
        labels, columns = self._judged_labels(), self.table.columns()
        ids = np.flatnonzero((labels >= 0) | (columns["visits"] > 0))
        probabilities = np.full((len(labels), self.num_classes), 1 / self.num_classes)
        probabilities[ids] = self._beliefs(columns, labels, ids).dense()
        return probabilities

    def overrule(self, findings: Findings, columns: Columns, ids: np.ndarray) -> Findings:
        """A preset's chance to report its own verdicts."""
        return findings

    def _judged_labels(self) -> np.ndarray:
        if self.state.record is None or not self.table.column("visits").any():
            raise ValueError("No label has been judged yet. Call `fit` first.")
        return self.state.record.labels

    def _beliefs(self, columns: Columns, labels: np.ndarray, ids: np.ndarray) -> Beliefs:
        """A label is believed until its sample has been visited."""
        columns["belief"][columns["visits"] == 0] = 1
        return Beliefs.of(columns, labels, self.num_classes, ids)
