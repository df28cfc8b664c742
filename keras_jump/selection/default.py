"""The default preset. docs/default-rule.md explains it."""

import functools
from collections.abc import Sequence

import numpy as np
import pandas as pd
from keras import ops

from keras_jump.backend import Tensor
from keras_jump.data.source import Batch, Decisions, EpochPlan, Source
from keras_jump.engine.method import Arrays, Logs, zeros
from keras_jump.engine.network import Outputs, Target
from keras_jump.engine.table import Columns, TableRows
from keras_jump.selection import estimating, held_out, judging
from keras_jump.selection.evidence import TINY, Evidence
from keras_jump.selection.judging import Judgement, View
from keras_jump.selection.noise_model import Explanation, NoiseModel
from keras_jump.selection.preset import Lesson, Preset
from keras_jump.selection.report import conclusions, likeliest_rival
from keras_jump.selection.review import Review, firmer

UNKNOWN = 1  # Stored in place of NaN, which has no business among a model's weights. No fit is above 0.


def _groups(batch: Batch, stored: TableRows) -> Tensor:
    return ops.where(stored["group"] > 0, ops.cast(stored["group"], "int32"), batch.ids)


def _once_each(scored: Columns) -> Columns:
    """A pass over an endless stream meets some samples again, which must not count as more evidence."""
    is_first = ~pd.Index(scored["id"]).duplicated()
    return scored if is_first.all() else {name: column[is_first] for name, column in scored.items()}


class Default(Preset):
    """Judges all samples between epochs, weighs each label by its verdict, and leaves out those that teach nothing.

    Some samples are held out. They show how much the network flatters the labels that it was taught, and when it
    has begun to get worse.
    """

    def blank_row(self) -> Arrays:
        """A visit teaches the label with the weight `given_share`, and the `suggested` class with `suggested_share`.

        `group` is one more than the first id of the sample's group, or 0 if it stands alone.
        """
        row = super().blank_row() | zeros("taught", "suggested_share", "group")
        return row | {"given_share": np.ones((), "float32"), "flags": np.ones_like(row["flags"])}

    def blank_run(self) -> Arrays:
        return {
            **super().blank_run(),
            **zeros("epochs_overfitted", "presumed", "memorising", "follows_review"),
            "held_share": np.array(self.settings.held_share, "float32"),
            "best_fits": np.full(self.settings.most_held, UNKNOWN, "float32"),
        }

    # Within a step.

    def lesson(self, batch: Batch, stored: TableRows) -> Lesson:
        target = self.target(batch, stored)
        return Lesson(batch.x, lambda outputs: [target])

    def target(self, batch: Batch, stored: TableRows) -> Target:
        confirmed = stored["confirmed"]
        given, suggested = ops.maximum(stored["given_share"], confirmed), stored["suggested_share"] * (1 - confirmed)
        shares = given[:, None] * self.one_hot(batch.labels) + suggested[:, None] * self.one_hot(stored["suggested"])
        # A sample that rests in some epochs counts for those too, so that resting changes nothing on average.
        rests = ops.cast(self.mastered(stored), "float32") * self.run.tensor("selecting") * self.settings.rest_rate
        total = given + suggested
        return Target(
            shares / (total[:, None] + TINY), batch.weights * total / (1 - rests), batch.ids, _groups(batch, stored)
        )

    def mastered(self, rows: TableRows) -> Tensor:
        """Whether both heads have learned the label, or the classifier what takes a rejected one's place.

        For a step's rows, and for the host's columns.
        """
        as_given = (rows["variance"] < self.settings.threshold) & (rows["belief"] > 0.5)
        is_rejected = rows["given_share"] + rows["confirmed"] < self.settings.reject_below
        return as_given | (is_rejected & (rows["rival_belief"][:, 0] > 0.5))

    def evidence(self, batch: Batch, stored: TableRows, outputs: Outputs, targets: Sequence[Target]) -> TableRows:
        given, own = self.one_hot(batch.labels), targets[0]
        push = own.weights * ops.sum(given * (own.classes - outputs.probabilities), axis=1)
        return {"variance": self.network.bit_variance(outputs, given), "taught": stored["taught"] + push}

    def scores(self, batch: Batch, outputs: Outputs, by_groups: bool = True) -> TableRows:
        judged_as = _groups(batch, self.table.read(batch.ids)) if by_groups else batch.ids
        return self.seen_closely(batch, outputs, ops.softmax(outputs.of_judges(judged_as)))

    # Before an epoch.

    def begin_run(self, epochs: int, confirmed: np.ndarray | None) -> None:
        super().begin_run(epochs, confirmed)
        vars(self).pop("watched", None)

    @property
    def groups(self) -> np.ndarray:
        """For each id, the first of its group."""
        group = self.table.column("group").astype("int64")
        return np.where(group > 0, group - 1, np.arange(len(group)))

    @functools.cached_property
    def watched(self) -> np.ndarray:
        """The ids that are scored after every epoch. No member judges a sample that it trained on, so any will do."""
        assert self.state.record is not None
        labels, settings, alone = self.state.record.labels, self.settings, self.settings.members == 1
        share, groups = float(self.run.get("held_share")) + 1e-6, self.groups
        if not alone:
            share, groups = 1.0, np.arange(len(labels))
        firsts = np.where(groups == np.arange(len(labels)), labels, -1)
        chosen = held_out.choose(firsts, share, settings.most_held, self.state.seed)
        chosen = np.setdiff1d(chosen, groups[self.table.column("confirmed") > 0])
        ids = np.flatnonzero(np.isin(groups, chosen) & (labels >= 0))
        return np.asarray(ids[estimating.spread(len(ids), settings.most_held)])

    @property
    def held_out(self) -> np.ndarray:
        if (record := self.state.record) is None:
            return super().held_out
        groups = self.groups
        return np.asarray((record.labels >= 0) & (self.settings.members > 1 or np.isin(groups, groups[self.watched])))

    def plan_epoch(self, source: Source, rng: np.random.Generator, epochs_left: int) -> list[EpochPlan]:
        if source.groups is not None and self.state.epochs_done == 0:
            self.table.set_columns(group=(source.groups + 1) * (np.bincount(source.groups)[source.groups] > 1))
        harmed = self.settings.warmup_epochs is None and self.run.get("epochs_overfitted") + self.run.get("memorising")
        if not self.selecting and (self.state.epochs_done >= self.run.get("warmup_epochs") or harmed):
            self.start_selecting()
        source.retain(self.watched)
        available = source.record.labels >= 0
        if self.selecting:
            self._queue(self.verdicts())
        train = self.wanted(source.record.labels, rng) if self.selecting else available.copy()
        if self.settings.members == 1:
            held = self.held_out
            train[held] = available[held] = False
        return [EpochPlan(train if (train & available).any() else available)]

    def verdicts(self) -> np.ndarray:
        """For each id, whether its label is worth a step."""
        return self.table.column("given_share") >= self.settings.reject_below

    def wanted(self, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The mask of the samples that an epoch of selection trains on."""
        needed = "variance", "belief", "given_share", "confirmed", "rival_belief"
        mastered = self.mastered({name: self.table.column(name) for name in needed})
        resting = mastered & (rng.random(len(labels)) < self.settings.rest_rate)
        # A pair or a review can tell a rejected label's class, which is then worth a step too.
        relabelled = (self.table.column("suggested_share") >= self.settings.reject_below) & (labels >= 0)
        return np.asarray((self.selected | relabelled) & ~resting)

    def _queue(self, verdicts: np.ndarray) -> None:
        flags = np.column_stack([self.table.column("flags")[:, 1:], verdicts])
        first = self.state.epochs_done == self.run.get("warmup_epochs")  # It has no earlier ones to queue behind.
        self.table.set_columns(flags=verdicts[:, None] if first else flags)

    # After an epoch.

    def review_epoch(self, source: Source) -> Logs:
        """An epoch that leaves the held-out labels clearly worse predicted than the best one did changes nothing."""
        labels, best = source.record.labels, self.run.get("best_fits")
        best[best == UNKNOWN] = np.nan
        # New samples repeat old ones too, so an ensemble's copies may count for its weights, if not for their labels.
        copies_count = self.settings.members > 1 and self.table.column("group").any()
        scored = self.steps.score(source.lookup(self.watched), "watch_step" if copies_count else "score_step")
        fits, sharpness = self._fits(scored, labels)
        if held_out.is_worse(fits, best, self.settings.deviations):
            self.run.put(epochs_overfitted=self.run.get("epochs_overfitted") + 1)
            return super().review_epoch(source)
        if self.judging_is_due(source):
            self._judge(_once_each(self.steps.score(source.sweep(), "score_step")), source.decisions)
            before, (fits, sharpness) = fits, self._fits(scored, labels)
            best += fits - before  # The two are compared under one model of the noise.
        best = best if np.nansum(best - fits) > 0 else fits
        self.run.put(best_fits=np.nan_to_num(best, nan=UNKNOWN), epochs_overfitted=0)
        if self._follows_review and source.decisions:
            sharpness = min(sharpness, self._sharpness_on(source, source.decisions))
        self.state.average.keep(self.network.head, sharpness)
        return super().review_epoch(source)

    def _sharpness_on(self, source: Source, decisions: Decisions) -> float:
        """The chances that follow a review lean on the network itself, and only the decisions do not."""
        ids = decisions.ids[estimating.spread(len(decisions.ids), self.settings.most_held)]
        scored = self.steps.score(source.lookup(ids), "score_step")
        seen = Evidence.of(scored, scored["label"], self.num_classes)
        return held_out.fits_to_shares(seen, 1.0 * (seen.classes == seen.labels))[1]

    def _fits(self, scored: Columns, labels: np.ndarray) -> tuple[np.ndarray, float]:
        """How well each watched label is predicted, or NaN, and the sharpness that calibrates the classifier."""
        fits = np.full(self.settings.most_held, np.nan, "float32")
        if not scored:
            return fits, 1.0
        seen = Evidence.of(scored, scored["label"], self.num_classes)
        places = np.searchsorted(self.watched, scored["id"])
        if self._follows_review:  # The network is now meant to disagree with the labels where they are wrong.
            quality, suggested = (self.table.column(name)[scored["id"]] for name in ("quality", "suggested"))
            shares = (seen.classes == suggested) * (1 - quality)
            shares[0] = quality
            fits[places], sharpness = held_out.fits_to_shares(seen, shares)
            return fits, sharpness
        noise = self.kept_noise(labels).fitted(seen)
        fits[places] = held_out.fits(seen, noise)
        return fits, noise.sharpness

    def _judge(self, scored: Columns, decisions: Decisions | None = None) -> None:
        """Fits the noise to all samples, and writes what follows for each."""
        ids, labels = scored["id"], scored["label"]
        (noise, seen), (for_training, for_lessons), worth = self._judgement(scored)
        presumed = self.run.get("presumed") or for_training.rates.any() > noise.rates.any()
        self.run.put(presumed=presumed, memorising=worth < 0.5 and not self.nothing_learned)
        self.keep(noise)
        for_training = estimating.for_lessons(for_training, first=self.state.epochs_done == 0, settled=self._warmed_up)

        if review := decisions and self._review(seen, noise, decisions):
            lessons = firmer(explained := review.explain(seen))
        else:
            explained = noise.explain(seen)
            lessons = explained if for_training is noise and for_lessons is seen else for_training.explain(for_lessons)
        self.run.put(follows_review=bool(review))
        beliefs = {"belief": explained.beliefs[0].clip(TINY), "rival_belief": explained.in_candidates[1:].T}
        self.table.set_rows(ids, **beliefs, rivals=scored["rivals"], variance=scored["variance"])
        shares = self.shares(seen, lessons, likeliest_rival(explained), labels)
        self.table.set_rows(ids, **conclusions(seen, explained) | shares)

    def _judgement(self, scored: Columns) -> Judgement:
        """Also notes whether anything was learned. If not, there is no noise to be seen."""
        ids, labels, settings = scored["id"], scored["label"], self.settings
        doubtable = (labels >= 0) & (self.table.column("confirmed")[ids] == 0)
        counted = np.flatnonzero(doubtable if doubtable.any() else labels >= 0)

        def estimate(evidence: Evidence, worth: float) -> estimating.Estimate:
            return self.estimate(evidence[counted], worth)

        seen, held = Evidence.of(scored, labels, self.num_classes), np.ones(len(ids), bool)
        if settings.members == 1:
            held, taught = self.held_out[ids], self.table.column("taught")[ids] * (labels >= 0)
            taught = held_out.with_copies(taught, self.groups[ids], labels)
            judgement = judging.of_flattered_evidence(seen, estimate, taught, held, counted, settings)
        else:
            judgement = judging.of_fair_evidence(seen, estimate)
        noise, seen = judgement.for_report
        self.run.put(nothing_learned=held.any() and not self._shows_learning(noise, len(counted), held.sum()))
        blank = View(NoiseModel(noise.label_shares, settings.flatness), seen)
        return Judgement(blank, blank) if self.nothing_learned else judgement

    def estimate(self, seen: Evidence, worth: float) -> estimating.Estimate:
        presuming, presumed = self.may_presume() and self.settings.members == 1, bool(self.run.get("presumed"))
        return estimating.estimate(seen, self.settings, worth, presuming=presuming, presumed=presumed)

    def _review(self, seen: Evidence, noise: NoiseModel, decisions: Decisions) -> Review | None:
        """Only arrays have decisions, so a sample's place in `seen` is its id."""
        ids, given = (part[estimating.spread(len(part), self.settings.most_fitted)] for part in decisions)
        return Review.fitted(seen[ids].relabelled(given), seen.labels[ids], noise, self.settings.deviations)

    @property
    def _follows_review(self) -> bool:
        return bool(self.run.get("follows_review"))

    @property
    def _warmed_up(self) -> bool:
        return self.state.epochs_done + 1 >= int(self.run.get("warmup_epochs"))

    def may_presume(self) -> bool:
        """Whether the network has learned enough for its disagreements to be taken for noise that cannot be shown."""
        return self._warmed_up

    def _shows_learning(self, noise: NoiseModel, count: int, held: int) -> bool:
        """Whether the labels are likelier than by their frequencies, by more than so many held ones could miss."""
        settings = self.settings
        gain = noise.gain_a_sample(min(count, settings.most_fitted))
        return bool(2 * gain * max(held, settings.held_share * settings.most_held) > settings.deviations**2)

    def shares(self, seen: Evidence, explained: Explanation, rival: np.ndarray, labels: np.ndarray) -> Columns:
        """The chance that the label came from its own class, and from the rival's. A drawn label teaches nothing."""
        suggested = np.take_along_axis(explained.from_class, rival, 0)[0]
        total = explained.likelihoods
        return {"given_share": (explained.from_class[0] + TINY) / total, "suggested_share": suggested / total}
