"""What the rules of all presets have in common."""

import abc
from collections.abc import Callable

import numpy as np
from keras import ops

from keras_jump.backend import Tensor
from keras_jump.data.source import EpochPlan, Source
from keras_jump.named_variables import NamedVariables
from keras_jump.selection import belief
from keras_jump.selection.findings import Findings
from keras_jump.selection.posterior import Beliefs
from keras_jump.settings import Settings
from keras_jump.table import Columns, IdentifierTable, Rows

# Scores some of a source's samples afresh, leaving the table alone. Returns columns, with `id` and `label`.
Scorer = Callable[[np.ndarray], Columns]


PHASES = 1009


def phases(ids: Tensor) -> Tensor:
    """Spreads ids evenly from 0 to `PHASES - 1`, in golden-ratio steps."""
    return ids % PHASES * 624 % PHASES


def is_due(turn: Tensor, phase: Tensor, rate: Tensor) -> Tensor:
    """True on a share `rate` of successive turns, evenly spaced, and staggered by `phases`."""
    return (turn * rate + (phase + 0.5) / PHASES) % 1 + rate >= 1


class Rule(abc.ABC):
    """Decides which samples train, and on what targets.

    A rule keeps nothing itself: all its state is in the table and the run's variables, so
    that whatever saves or restores the model's weights takes the rule along.
    """

    masks_batches = False  # Whether a batch can hold rejected rows, and so perhaps nothing to train on.

    def __init__(self, settings: Settings, num_classes: int, table: IdentifierTable, run: NamedVariables) -> None:
        self.settings, self.num_classes, self.table, self.run = settings, num_classes, table, run

    def blank_row(self) -> dict[str, np.ndarray]:
        """One sample's columns before its first visit. `flags` holds the verdicts, the next to be used first."""
        return {
            **belief.blank_row(self.num_classes),
            "variance": np.ones((), "float32"),
            "flags": np.zeros(max(1, self.settings.jump_step - 1), "float32"),
            "confirmed": np.zeros((), "float32"),
        }

    def blank_run(self) -> dict[str, np.ndarray]:
        """The run's variables before its first epoch."""
        return {name: np.zeros((), "float32") for name in ("selecting", "warmup_epochs", "nothing_learned")}

    @property
    def selecting(self) -> bool:
        return bool(self.run.get("selecting"))

    @property
    def smoothing(self) -> float:
        """The label smoothing that the targets have."""
        return 0.0

    def start_selecting(self) -> None:
        self.run.put(selecting=1, nothing_learned=0, warmup_epochs=self.run.get("epochs_done"))

    def limit_warmup(self, epochs: int) -> None:
        """Sets the length of warm-up, for a first run of `epochs` epochs."""
        given = self.settings.warmup_epochs
        self.run.put(warmup_epochs=max(1, round(self.settings.warmup_share * epochs)) if given is None else given)

    def mask(self, stored: Rows, written: Rows) -> Tensor:
        """1 for the rows that this step trains on, else 0."""
        return ops.ones_like(stored["visits"])

    def judges_while_training(self) -> Tensor:
        """Whether a training step's outputs count as evidence."""
        return True

    def codes_train_backbone(self) -> Tensor:
        """Whether the Hadamard head's loss reaches the backbone."""
        return True

    def one_hot(self, labels: Tensor) -> Tensor:
        """A sample with no label stands under class 0 in the table."""
        return ops.one_hot(ops.maximum(ops.cast(labels, "int32"), 0), self.num_classes, dtype="float32")

    def targets(self, stored: Rows, labels: Tensor, probabilities: Tensor) -> Tensor:
        """The class probabilities to train towards. `probabilities` are this step's own."""
        return self.one_hot(labels)

    def new_flags(self, stored: Rows, ids: Tensor, looks_clean: Tensor) -> Rows:
        """The columns that a step's own verdicts change."""
        return {}

    @abc.abstractmethod
    def plan(self, source: Source, rng: np.random.Generator, epochs_left: int) -> EpochPlan:
        """Decides the coming epoch, from earlier visits alone."""

    def review(self, source: Source, score: Scorer) -> None:  # noqa: B027
        """Draws conclusions from the epoch that has just ended."""

    def findings(self, labels: np.ndarray) -> tuple[np.ndarray, Findings]:
        """The ids whose labels are known, and what the table says of them."""
        columns, ids = self.table.columns(), np.flatnonzero(labels >= 0)
        findings = Findings.estimate(self._beliefs(columns, labels, ids), self.smoothing)
        unquestioned = (columns["confirmed"] > 0) | (columns["visits"] == 0)
        return ids, self.overrule(findings, columns, ids).confirm(unquestioned[ids])

    def probabilities(self, labels: np.ndarray) -> np.ndarray:
        """Every id's belief in each class; even where nothing is known."""
        columns = self.table.columns()
        ids = np.flatnonzero((labels >= 0) | (columns["visits"] > 0))
        probabilities = np.full((len(labels), self.num_classes), 1 / self.num_classes)
        probabilities[ids] = self._beliefs(columns, labels, ids).dense()
        return probabilities

    def _beliefs(self, columns: Columns, labels: np.ndarray, ids: np.ndarray) -> Beliefs:
        """A label is believed until its sample has been visited."""
        columns["belief"][columns["visits"] == 0] = 1
        return Beliefs.of(columns, labels, self.num_classes, ids)

    def overrule(self, findings: Findings, columns: Columns, ids: np.ndarray) -> Findings:
        """A rule's chance to report its own verdicts."""
        return findings
