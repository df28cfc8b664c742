"""Fits the noise to a network's opinion of its own training labels, allowing for what they taught it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from keras_jump.selection import estimating, held_out
from keras_jump.selection.estimating import Estimate
from keras_jump.selection.evidence import Evidence
from keras_jump.selection.noise_model import NoiseModel
from keras_jump.settings import Settings

Estimator = Callable[[Evidence, float], Estimate]  # Of all samples' evidence, and what that is worth.


class View(NamedTuple):
    """A model of the noise, and the evidence that it was fitted to."""

    noise: NoiseModel
    seen: Evidence


class Judgement(NamedTuple):
    """`worth` is that of a trained sample's evidence, against a held one's."""

    for_report: View
    for_training: View
    worth: float = 1.0


def of_fair_evidence(seen: Evidence, estimate: Estimator, worth: float = 1.0) -> Judgement:
    noise, for_training = estimate(seen, worth)
    return Judgement(View(noise, seen), View(for_training, seen), worth)


def of_flattered_evidence(
    seen: Evidence, estimate: Estimator, taught: np.ndarray, held: np.ndarray, counted: np.ndarray, settings: Settings
) -> Judgement:
    """Whether there is noise is decided with only the certain flattery taken off, and how much with all of it.

    The held samples measure it roughly. Too much taken off would make up noise where there is none. Too little leaves
    wrong labels in training, where they go on to teach more.
    """
    some = np.union1d(counted[estimating.spread(len(counted), settings.most_fitted)], np.flatnonzero(held))
    compared = seen[some], taught[some], held[some]
    certain, worth = held_out.own_influence(*compared, settings.deviations)
    cautious = of_fair_evidence(seen.lowered(certain * taught), estimate, worth)
    if _has_pairs(cautious) or (likeliest := held_out.own_influence(*compared, 0)[0]) == certain:
        return cautious
    unflattered = seen.lowered(likeliest * taught)
    if held.sum() < settings.most_held or not cautious.for_report.noise.rates.any():
        # The measure is too rough to fit the noise by, and serves only to weigh the lessons.
        return cautious._replace(for_training=View(cautious.for_training.noise, unflattered))
    whole = of_fair_evidence(unflattered, estimate, worth)
    return cautious if _has_pairs(whole) else whole


def _has_pairs(judgement: Judgement) -> bool:
    """Then too much taken off would hand a class's hard samples to its pair, and in the end the whole class."""
    return bool(len(judgement.for_training.noise.pairs.rates))
