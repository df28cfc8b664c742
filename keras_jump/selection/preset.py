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
from keras_jump.engine.table import TableRows
from keras_jump.layers.mixup import MixUp
from keras_jump.selection import estimating, evidence, migration
from keras_jump.selection.evidence import Evidence
from keras_jump.selection.noise_model import NoiseModel
from keras_jump.selection.pairs import Pairs
from keras_jump.selection.report import Report, conclusions

NOTHING_LEARNED = (
    "Nothing could be learned: on samples that were held out of training, the model did no better than chance. "
    "The labels may be random or out of step with the inputs, or the model may need more epochs, scaled inputs "
    "or another learning rate. No label can be judged, so none is flagged and `noise_rate` is NaN."
)


class Lesson(NamedTuple):
    """What one step trains on.

    Attributes:
        targets: Given the step's own outputs, what to move them towards.
        codes_train_backbone: Whether the Hadamard head's loss reaches the backbone.
        may_be_empty: Whether every row may have been masked, in which case no step is taken.
    """

    x: Nest
    targets: Callable[[Outputs], Sequence[Target]]
    codes_train_backbone: bool = False
    may_be_empty: bool = False


class Preset(Method):
    """A warm-up, and then selection. All that it learns is in the state."""

    def __init__(self, network: TwoHeads, state: State, steps: Steps, mixup: MixUp | None = None) -> None:
        self.network, self.state, self.steps, self.mixup = network, state, steps, mixup
        self.settings, self.num_classes = network.settings, network.num_classes
        self.table, self.run = state.table, state.run

    def blank_row(self) -> Arrays:
        """`flags` holds the verdicts, the next to be used first."""
        return {
            **evidence.blank_row(self.num_classes),
            **dict.fromkeys(("variance", "quality"), np.ones((), "float32")),
            "flags": np.zeros(max(1, self.settings.jump_step - 1), "float32"),
            **zeros("confirmed", "suggested"),
        }

    def blank_run(self) -> Arrays:
        return {
            **super().blank_run(),
            **zeros("selecting", "warmup_epochs", "nothing_learned", "last_judged"),
            "noise_rates": np.zeros(3, "float32"),
            "noise_pairs": Pairs().as_array(self.num_classes),
        }

    def migrated(self, stored: Arrays, version: int) -> Arrays:
        if version < 3:
            return migration.from_beliefs(stored, self.blank_row(), self.blank_run(), self.settings, self.num_classes)
        if "run.presumed" not in stored:  # The paper's preset, or a teacher that has not trained.
            return stored
        return {"run.follows_review": np.zeros((), "float32"), "table.group": 0 * stored["table.taught"]} | stored

    # Within a step.

    def lesson(self, batch: Batch, stored: TableRows) -> Lesson:
        raise NotImplementedError

    def evidence(self, batch: Batch, stored: TableRows, outputs: Outputs, targets: Sequence[Target]) -> TableRows:
        """The columns that this visit leaves for later ones. One is `variance`."""
        raise NotImplementedError

    def remember(self, batch: Batch, rows: TableRows) -> None:
        """Writes into the table, unless the network has diverged."""
        finite = ops.isfinite(sum(column for column in rows.values() if len(column.shape) == 1))
        self.table.write(ops.where(finite, batch.ids, NO_ID), rows)

    def seen(self, batch: Batch, outputs: Outputs, probabilities: Tensor) -> TableRows:
        """What the two heads make of each sample."""
        given = self.one_hot(batch.labels)
        return {**evidence.as_rows(probabilities, given), "variance": self.network.bit_variance(outputs, given)}

    def seen_closely(self, batch: Batch, outputs: Outputs, probabilities: Tensor) -> TableRows:
        """The same with the unlikely classes too, which a fit of the noise needs, and the table does not keep."""
        bands = evidence.band_beliefs(probabilities, self.one_hot(batch.labels))
        return {**self.seen(batch, outputs, probabilities), **bands}

    def scores(self, batch: Batch, outputs: Outputs, by_groups: bool = True) -> TableRows:
        """The evidence of a pass that does not train. `by_groups`, it comes from judges that met no copy either."""
        raise NotImplementedError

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

    @property
    def held_out(self) -> np.ndarray:
        return np.zeros(self.table.size, bool)

    def begin_run(self, epochs: int, confirmed: np.ndarray | None) -> None:
        if self.state.epochs_done == 0:
            given = self.settings.warmup_epochs
            self.run.put(warmup_epochs=max(1, round(self.settings.warmup_share * epochs)) if given is None else given)
        if confirmed is not None:
            self.table.set_columns(confirmed=confirmed)

    def start_selecting(self) -> None:
        self.run.put(selecting=1, warmup_epochs=self.state.epochs_done)

    def review_epoch(self, source: Source) -> Logs:
        return {"trusted": float(self.selected[source.record.labels >= 0].mean())}

    def loss_changed_meaning(self) -> bool:
        return self.selecting and bool(self.state.epochs_done == self.run.get("warmup_epochs") + 1)

    def move_to_next_phase(self) -> bool:
        if self.selecting or self.settings.warmup_epochs is not None or self.nothing_learned:
            return False
        self.start_selecting()  # Progress has stalled, which is the time to select rather than to stop.
        return True

    def judging_is_due(self, source: Source) -> bool:
        """At the end of an epoch. A network changes fastest at first, so the waits grow with the run, up to a limit."""
        last, passes_an_epoch = (
            int(self.run.get("last_judged")),
            source.plain_steps * source.batch_size / self.table.size,
        )
        longest = 1 / (self.run.get("refresh_rate") or self.settings.rescore_rate) / min(1, passes_an_epoch)
        return bool(self.state.epochs_done + 1 - last >= min(last // 2, round(longest)))

    def keep(self, noise: NoiseModel) -> None:
        """Notes that all samples have just been judged, with this model of the noise."""
        pairs = noise.pairs.as_array(self.num_classes)
        self.run.put(noise_rates=noise.rates, noise_pairs=pairs, last_judged=self.state.epochs_done + 1)

    def kept_noise(self, labels: np.ndarray) -> NoiseModel:
        """The last model of the noise, without its calibration."""
        rates, pairs = self.run.get("noise_rates"), Pairs.from_array(self.run.get("noise_pairs"))
        return NoiseModel(estimating.shares_of(labels, self.num_classes), self.settings.flatness, rates, pairs)

    # The report.

    def report(self) -> Report:
        """On the training samples whose labels are known."""
        labels, column = self._judged_labels(), self.table.column
        ids = np.flatnonzero(labels >= 0)
        unquestioned = ((column("confirmed") > 0) | (column("belief") == 0))[ids]
        quality, issues = np.where(unquestioned, 1, column("quality")[ids]), self.issues()[ids] & ~unquestioned
        return Report(
            ids, labels[ids], quality, column("suggested")[ids].astype("int64"), column("belief")[ids], issues
        )

    def issues(self) -> np.ndarray:
        return self.table.column("quality") < 0.5

    def report_on(self, held: HeldOut) -> Report:
        """On rows that were not trained on. They are taken to be as noisy as ours, unless they show otherwise."""
        noise, scored = self.kept_noise(self._judged_labels()), self.steps.score(held, "judge_step")
        seen = Evidence.of(scored, scored["label"], self.num_classes)
        own = estimating.estimate(seen, self.settings).for_report
        gain = np.log(own.explain(seen).likelihoods / noise.explain(seen).likelihoods).sum()
        # Noise that their own model shows has earned its place. Where it shows less, a few rows may just hide it,
        # and that model has had a number for each class to fit them with.
        needed = 0 if own.rates.sum() > noise.rates.sum() else self.num_classes + self.settings.deviations**2 / 2
        noise = own if gain > needed and not self.nothing_learned else noise
        quality, suggested = conclusions(seen, noise.explain(seen)).values()
        return Report(scored["id"], scored["label"], quality, suggested, scored["belief"], quality < 0.5)

    def probabilities(self) -> np.ndarray:
        """Every id's belief in each class; even where nothing is known."""
        labels, columns = self._judged_labels(), self.table.columns()
        dense = Evidence.of(columns, labels, self.num_classes).dense()
        return np.where(columns["belief"][:, None] > 0, dense, 1 / self.num_classes)

    def probabilities_of(self, held: HeldOut) -> np.ndarray:
        scored = self.steps.score(held, "judge_step")
        return Evidence.of(scored, scored["label"], self.num_classes).dense()[np.argsort(scored["id"], kind="stable")]

    def _judged_labels(self) -> np.ndarray:
        if self.state.record is None or not self.table.column("belief").any():
            raise ValueError("No label has been judged yet. Call `fit` first.")
        return self.state.record.labels
