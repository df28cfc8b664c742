"""The default preset. docs/default-rule.md describes it."""

from collections.abc import Callable

import numpy as np
from keras import ops

from keras_jump.backend import Tensor
from keras_jump.data.source import Batch, EpochPlan, Source
from keras_jump.engine.method import Arrays, Logs
from keras_jump.engine.network import Outputs, Target
from keras_jump.engine.table import Columns, TableRows
from keras_jump.selection import audit
from keras_jump.selection.posterior import Beliefs, NoiseModel
from keras_jump.selection.preset import Lesson, Preset, is_due, phases
from keras_jump.selection.transitions import Transitions, estimate

HELD, COMPARED = 1, 2  # A sample's part in the audit.
TARGET_COLUMNS = ("given_share", "suggested", "suggested_share")
MASTERED = 0.8  # The belief in its label above which a sample may rest.
EARLY_EPOCHS = 2  # Beliefs move fastest just after warm-up, so every rejected sample is scored then.
STRICT_POWER, LENIENT_POWER = 0.15, 0.5
FIRST_NOISE = 0.6  # Assumed before any evidence. Too high a guess only slows learning; too low a one can wreck it.
MOSTLY_WRONG = 0.45, 0.63  # Between these shares of wrong labels, warm-up comes to allow for all the noise.


def heaviness(noise: float, label_shares: np.ndarray) -> float:
    """From 0 to 1, for a share `noise` of random labels. Among few classes, many of those are right by chance."""
    return float(np.interp(noise * (1 - label_shares @ label_shares), MOSTLY_WRONG, (0, 1)))


class Default(Preset):
    """Judges all samples between epochs, and leaves those that need no training out of the batches."""

    @property
    def transitions(self) -> Transitions:
        return Transitions(self.run, self.num_classes)

    def blank_row(self) -> dict[str, np.ndarray]:
        row = super().blank_row()
        zero = np.zeros((), "float32")
        suggestion = {"given_share": zero + 1, "suggested": zero, "suggested_share": zero}
        return {**row, **suggestion, "audit": zero, "flags": np.ones_like(row["flags"])}

    def blank_run(self) -> dict[str, np.ndarray]:
        return {
            **super().blank_run(),
            **self.transitions.blank_run(),
            "class_shares": np.zeros(self.num_classes, "float32"),
            "audit_gains": np.full(2, -np.inf, "float32"),
            "strictness": np.ones((), "float32"),
            "learned": np.zeros((), "float32"),
            "stalled": np.zeros((), "float32"),
        }

    @property
    def smoothing(self) -> float:
        return float(self._smoothing(self.run.get))

    def _smoothing(self, read: Callable[[str], Tensor]) -> Tensor:
        return self.settings.label_smoothing * read("selecting") * (1 - read("strictness"))

    def suggested(self, stored: TableRows, labels: Tensor) -> Tensor:
        """The table's target, whose sum may fall short of 1."""
        given, rival = self.one_hot(labels), self.one_hot(stored["suggested"])
        return stored["given_share"][:, None] * given + stored["suggested_share"][:, None] * rival

    def targets(self, stored: TableRows, labels: Tensor, probabilities: Tensor) -> Tensor:
        targets = self.suggested(stored, labels) * (1 - self._smoothing(self.run.tensor))
        targets += (1 - ops.sum(targets, axis=1, keepdims=True)) * self.run.tensor("class_shares")
        decided = (self.run.tensor("selecting") + stored["confirmed"] > 0)[:, None]
        return ops.where(decided, targets, self.transitions.posterior(labels, probabilities))

    def lesson(self, batch: Batch, stored: TableRows) -> Lesson:
        def targets(outputs: Outputs) -> list[Target]:
            return [Target(self.targets(stored, batch.labels, outputs.probabilities), batch.weights)]

        # With targets that are mostly noise, the head's loss would have the backbone give nothing at all.
        return Lesson(batch.x, targets, codes_train_backbone=self.run.tensor("selecting") > 0)

    def migrated(self, stored: Arrays, version: int) -> Arrays:
        """Format 1 allowed for no noise."""
        added = self.transitions.blank_run() if "run.strictness" in stored else {}
        return stored | {f"run.{name}": array for name, array in added.items()}

    def plan_epoch(self, source: Source, rng: np.random.Generator, epochs_left: int) -> list[EpochPlan]:
        return [self.plan(source, rng, epochs_left)]

    def plan(self, source: Source, rng: np.random.Generator, epochs_left: int) -> EpochPlan:
        epoch, warmup_epochs = int(self.run.get("epochs_done")), int(self.run.get("warmup_epochs"))
        automatic = self.settings.warmup_epochs is None
        if not self.selecting:
            waiting = automatic and self.run.get("nothing_learned")
            if not waiting and (epoch >= warmup_epochs or (automatic and self.run.get("stalled"))):
                self.start_selecting()
                source.retain(np.arange(0))
        if self.selecting:
            return self._select(source.record.labels, epoch, rng)
        labels = source.record.labels
        if epoch == 0:
            shares = np.bincount(labels[labels >= 0], minlength=self.num_classes) / np.count_nonzero(labels >= 0)
            self.transitions.assume(FIRST_NOISE * heaviness(1, shares), shares)
        if epoch == 0 and epochs_left > warmup_epochs:  # A run that will never select has nothing to measure.
            roles = np.zeros(len(labels))
            held, trained = audit.choose(labels, (labels >= 0) & (self.table.column("confirmed") == 0), rng)
            roles[held], roles[trained] = HELD, COMPARED
            self.table.set_columns(audit=roles)
        roles = self.table.column("audit")
        source.retain(rng.permutation(np.flatnonzero(roles)))
        return EpochPlan(train=roles != HELD, score=roles == HELD)

    def review_epoch(self, source: Source) -> Logs:
        if not self.selecting:
            self._review_warmup(source)
        return super().review_epoch(source)

    def _review_warmup(self, source: Source) -> None:
        labels, columns = source.record.labels, self.table.columns()
        everyone = Beliefs.of(columns, labels, self.num_classes, np.flatnonzero(columns["visits"] > 0))
        ids = (np.flatnonzero(columns["audit"] == role) for role in (HELD, COMPARED))
        held, trained = (self.steps.score(source.lookup(part), "score_step") for part in ids)
        if held and trained:
            self._audit(held, trained, everyone, first_visits=columns["visits"].max() == 1)
        self.update_transitions(everyone.lifted(everyone.label_shares()))

    def _audit(self, held: Columns, trained: Columns, everyone: Beliefs, *, first_visits: bool) -> None:
        fresh = [Beliefs.of(scored, scored["label"], self.num_classes) for scored in (held, trained)]
        chances = [audit.Chances(beliefs.labels, self.transitions.label_chances(beliefs)) for beliefs in fresh]
        result = audit.Audit.compare(chances[0], chances[1], everyone.label_shares())
        last_gain, gain_before_last = self.run.get("audit_gains")
        learned = self.run.get("learned") or audit.deviations_above_chance(fresh[0]) > 2.5
        if first_visits:  # So far, every belief was formed before its label was taught.
            learned = learned or audit.deviations_above_chance(everyone) > 3.5
        self.run.put(
            strictness=result.strictness,
            audit_gains=[result.gain, last_gain],
            stalled=self.has_stalled(result, last_gain, gain_before_last),
            learned=learned,
            nothing_learned=not learned and len(held["id"]) >= audit.FEWEST_TO_TEST,
        )

    def update_transitions(self, beliefs: Beliefs) -> None:
        """So short a warm-up gains from allowing for noise only where it is heavy."""
        noise, shares = estimate(beliefs)[0].sum(), beliefs.label_shares()
        self.transitions.assume(noise * heaviness(noise, shares), shares)

    def has_stalled(self, result: audit.Audit, last_gain: float, gain_before_last: float) -> bool:
        return result.has_stalled(last_gain, gain_before_last)

    def _select(self, labels: np.ndarray, epoch: int, rng: np.random.Generator) -> EpochPlan:
        columns = self.table.columns()
        judged, confirmed = (columns["visits"] > 0) & (labels >= 0), columns["confirmed"] > 0
        verdicts = np.ones(len(labels), bool)  # A sample that has not been seen is trusted.
        if judged.any():
            verdicts[judged] = self.judge(Beliefs.of(columns, labels, self.num_classes, judged), columns, judged)
        else:
            self.run.put(class_shares=np.full(self.num_classes, 1 / self.num_classes))

        phase = phases(np.arange(len(labels)))
        refresh_rate = float(self.run.get("refresh_rate"))
        flags = np.column_stack([columns["flags"][:, 1:], verdicts])
        if epoch == self.run.get("warmup_epochs"):
            flags[:] = verdicts[:, None]
        elif refresh_rate:
            flags = np.where(is_due(epoch, phase, refresh_rate)[:, None], flags, columns["flags"])
        trusted = (flags[:, 0] > 0) | confirmed
        self.complete_targets(columns, labels, trusted)
        self.table.set_columns(flags=flags, **{name: columns[name] for name in TARGET_COLUMNS})

        resting = self.mastered(columns) & (rng.random(len(labels)) < self.settings.rest_rate)
        known = labels >= 0
        train = next(mask for mask in (trusted & ~resting, trusted, known) if (mask & known).any())
        # One epoch ahead of the flag's rewrite, so that it is made on fresh evidence.
        due = is_due(epoch + 1, phase, refresh_rate or self.settings.rescore_rate)
        early = not refresh_rate and epoch < self.run.get("warmup_epochs") + EARLY_EPOCHS
        return EpochPlan(train, ~trusted & (due | early))

    def mastered(self, columns: Columns) -> np.ndarray:
        return np.asarray((columns["belief"] > MASTERED) & (columns["variance"] < self.settings.threshold))

    def judge(self, beliefs: Beliefs, columns: Columns, judged: np.ndarray) -> np.ndarray:
        """Returns the verdicts, and fills in the suggestions in `columns`."""
        beliefs = beliefs.balanced(self.run.get("class_shares"))
        noise = NoiseModel(beliefs)
        misread = noise.misread()
        noise.discount_confusion()
        posterior = noise.posterior()
        self.run.put(class_shares=beliefs.class_shares(posterior))
        # A network that memorises comes to believe any label that is let in, so it gets less benefit of the doubt.
        leniency = 1 - float(self.run.get("strictness"))
        self.suggest(columns, judged, beliefs, posterior, leniency * ~misread)
        power = STRICT_POWER + leniency * (LENIENT_POWER - STRICT_POWER)  # Bayes' rule would have 1.
        return np.asarray(misread | ((beliefs.probabilities * noise.likelihoods() ** power).argmax(0) == 0))

    def suggest(
        self, columns: Columns, judged: np.ndarray, beliefs: Beliefs, posterior: np.ndarray, softness: np.ndarray
    ) -> None:
        rival = posterior[1:].argmax(0)[None] + 1
        columns["given_share"][judged] = 1 - softness * (1 - posterior[0])
        columns["suggested"][judged] = np.take_along_axis(beliefs.classes, rival, 0)[0]
        columns["suggested_share"][judged] = softness * np.take_along_axis(posterior, rival, 0)[0]

    def complete_targets(self, columns: Columns, labels: np.ndarray, trusted: np.ndarray) -> None:
        """Overrules the suggestions in `columns`, now that it is known which labels this epoch trusts."""
        confirmed = columns["confirmed"] > 0
        columns["given_share"][confirmed], columns["suggested_share"][confirmed] = 1, 0
