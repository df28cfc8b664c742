"""How labels come about, fitted by likelihood. docs/default-rule.md explains the model.

A sample's class follows the network's belief, calibrated: `softmax(sharpness * scores + bias)`. Its label is that
class, unless it went to another as a pair says, or was drawn in one of three ways that ignore the class.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.optimize
import scipy.special

from keras_jump.selection.evidence import TINY, Evidence
from keras_jump.selection.pairs import Pairs

EVENLY, BY_FREQUENCY, PLAUSIBLY = range(3)  # The ways of drawing. The last draws from a flatter copy of the belief.


class Explanation(NamedTuple):
    """Where each of some labels came from. Rows are the candidates, with the label itself first.

    Attributes:
        beliefs: The calibrated belief, before the label is seen. After the candidates it has the bands.
        flatter: Its flatter copy.
        from_class: The chance that the sample is of that class, and that its class decided its label.
        drawn: `(samples,)`: the chance of this label being drawn without regard to the class.
    """

    beliefs: np.ndarray
    flatter: np.ndarray
    from_class: np.ndarray
    drawn: np.ndarray

    @property
    def in_candidates(self) -> np.ndarray:
        return self.beliefs[: len(self.from_class)]

    @property
    def likelihoods(self) -> np.ndarray:
        return np.asarray(self.from_class.sum(0) + self.drawn + TINY)

    @property
    def posterior(self) -> np.ndarray:
        """The chance that each candidate is the true class, now that the label is seen."""
        return np.asarray((self.from_class + self.in_candidates * (self.drawn + TINY)) / self.likelihoods)


@dataclasses.dataclass(frozen=True)
class NoiseModel:
    """With only `label_shares` and `flatness` given, there is no noise, and the beliefs are taken as they are.

    Attributes:
        rates: The shares of the labels that are drawn in each of the three ways. Some come out right by chance.
        log_likelihood: Of the evidence that it was fitted to.
    """

    label_shares: np.ndarray
    flatness: float
    rates: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(3, "float32"))
    pairs: Pairs = dataclasses.field(default_factory=Pairs)
    sharpness: float = 1.0
    bias: np.ndarray | None = None
    log_likelihood: float = -np.inf

    @property
    def background(self) -> np.ndarray:
        """For each label, the chance that any sample at all draws it."""
        return np.asarray(self.rates[EVENLY] * self._even_chance + self.rates[BY_FREQUENCY] * self.label_shares)

    @property
    def _even_chance(self) -> float:
        """A class that no sample is labelled with was not drawn from."""
        return 1 / int(np.count_nonzero(self.label_shares))

    def with_rates(self, evenly: float, by_frequency: float = 0.0, **changes: Any) -> Self:
        return dataclasses.replace(self, rates=np.array([evenly, by_frequency, 0], "float32"), **changes)

    def with_at_least(self, rates: np.ndarray, evidence: Evidence) -> "NoiseModel":
        """This model, or one that draws as these rates do, for as much of them as its pairs leave."""
        lost = self.pairs.lost(evidence.num_classes)
        if self.rates.sum() >= (least := min(rates.sum() - lost.mean(), 1 - lost.max())):
            return self
        return dataclasses.replace(self, rates=rates * np.float32(least / rates.sum())).fitted(evidence)

    def sharpened(self, factor: float) -> Self:
        bias = None if self.bias is None else factor * self.bias
        return dataclasses.replace(self, sharpness=factor * self.sharpness, bias=bias)

    def gain_a_sample(self, count: int) -> float:
        """How much likelier than by their frequencies it finds the `count` labels that it was fitted to, in nats."""
        return float(self.log_likelihood / count - scipy.special.xlogy(self.label_shares, self.label_shares).sum())

    def explain(self, evidence: Evidence, flips: np.ndarray | None = None) -> Explanation:
        """`flips` saves looking up the pairs again."""
        scores = np.float32(self.sharpness) * evidence.scores
        if self.bias is not None:
            scores[evidence.candidates] += self.bias[evidence.classes]
            weights = np.exp(self.bias.astype("float64"))
            scores[evidence.rest] += np.log(_other_weights(evidence, weights) / max(1, evidence.others))
        beliefs = evidence.normalised(scores)
        flatter = evidence.normalised(np.float32(self.flatness) * scores) if self.rates[PLAUSIBLY] else beliefs
        flips = self._flips(evidence) if flips is None else flips
        from_class = beliefs[evidence.candidates] * flips
        from_class[0] -= beliefs[0] * self.rates.sum()
        drawn = self.background.astype("float32")[evidence.labels] + self.rates[PLAUSIBLY] * flatter[0]
        return Explanation(beliefs, flatter, from_class, drawn)

    def _flips(self, evidence: Evidence) -> np.ndarray:
        """The chance that each candidate would get the given label, if there were only the pairs."""
        flips = self.pairs.between(evidence.classes, evidence.labels, evidence.num_classes)
        flips[0] = 1 - self.pairs.lost(evidence.num_classes)[evidence.labels]
        return flips

    def fitted(self, evidence: Evidence, ways: Sequence[int] = ()) -> "NoiseModel":
        """The likeliest calibration, and rates of these ways of drawing. It starts from this model's.

        The sharpness's log has a standard normal prior, and so has the bias, around what gives each class its share.
        """
        size, count, flips = evidence.num_classes, len(evidence), self._flips(evidence)
        free = np.isin(np.arange(len(self.rates)), ways)
        room = 1 - self.pairs.lost(size).max() - self.rates[~free].sum()
        shares = self.label_shares.clip(0.5 / max(count, size))
        log_shares, log_means = np.log(shares), np.log((evidence.totals() + size * shares) / (count + size))

        def model_at(values: np.ndarray) -> "NoiseModel":
            """The rates go by their odds, so that no step can take their sum past the room."""
            sharpness, odds, rates = float(np.exp(values[0])), values[1 + size :].clip(TINY), self.rates.copy()
            rates[free] = room * odds / (1 + odds.sum())
            bias = values[1 : 1 + size] + log_shares - sharpness * log_means
            return dataclasses.replace(
                self, sharpness=sharpness, bias=(bias - bias.max()).astype("float32"), rates=rates
            )

        def cost(scaled: np.ndarray) -> tuple[float, np.ndarray]:
            values = scaled / scale
            model, calibration, odds = model_at(values), values[: 1 + size], values[1 + size :]
            log_likelihood, slopes, by_rate = model._slopes(evidence, flips)
            slopes[0] -= model.sharpness * log_means @ slopes[1:]
            by_odds = (room * by_rate[free] - by_rate[free] @ model.rates[free]) / (1 + odds.sum())
            return calibration @ calibration / 2 - log_likelihood, -np.r_[slopes - calibration, by_odds] / scale

        odds = (self.rates[free] / max(room - self.rates[free].sum(), 0.05)).clip(0.05)
        bias = np.zeros(size) if self.bias is None else self.bias - log_shares + self.sharpness * log_means
        scale = np.sqrt(1 + count * np.r_[0.2, 0.2 * shares, np.full(len(odds), 0.5)])  # About the curvature's root.
        low, high = np.r_[-5, np.full(size, -8), 0 * odds], np.r_[3, np.full(size, 8), np.full(len(odds), 100)]
        start = np.r_[np.log(self.sharpness), bias - bias.mean(), odds].clip(low, high)
        best, least = _minimum(cost, start * scale, scipy.optimize.Bounds(low * scale, high * scale))
        return dataclasses.replace(model_at(best / scale), log_likelihood=-least)

    def _slopes(self, evidence: Evidence, flips: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """The log-likelihood; its gradient for the sharpness's log and the bias; and its gradient for the rates."""
        assert self.bias is not None
        beliefs, flatter, from_class, _ = explained = self.explain(evidence, flips)
        inverse, size = 1 / explained.likelihoods, evidence.num_classes
        plausible = self.rates[PLAUSIBLY] * np.float32(self.flatness) * flatter[0]
        by_score = -beliefs * from_class.sum(0) - flatter * plausible
        by_score[evidence.candidates] += from_class
        by_score[0] += plausible
        by_score *= inverse
        # A class that is not a candidate has its share of the bands.
        weights, classes = np.exp(self.bias.astype("float64")), evidence.classes.ravel()
        by_weight = by_score[evidence.rest].sum(0) / _other_weights(evidence, weights)
        as_candidate = by_score[evidence.candidates] - by_weight * weights[evidence.classes]
        by_bias = np.bincount(classes, as_candidate.ravel(), size)
        by_sharpness = self.sharpness * np.vdot(by_score, evidence.scores)
        draws = self._even_chance, self.label_shares[evidence.labels], flatter[0]
        by_rate = np.array([((draw - beliefs[0]) * inverse).sum(dtype="float64") for draw in draws])
        total = -float(np.log(inverse).sum(dtype="float64"))
        return total, np.r_[by_sharpness, by_bias + weights * by_weight.sum()], by_rate


def _minimum(
    cost: Callable[[np.ndarray], tuple[float, np.ndarray]], at: np.ndarray, bounds: scipy.optimize.Bounds
) -> tuple[np.ndarray, float]:
    """After a far start, L-BFGS misjudges the curvature and stalls on a slope. It then begins anew from there."""
    for _ in range(4):
        # More noise and a sharper belief fit nearly as well. Along that ridge, a step gains very little at first.
        options = {"maxiter": 60, "ftol": 1e-8, "gtol": 0.02}
        best = scipy.optimize.minimize(cost, at, method="L-BFGS-B", jac=True, bounds=bounds, options=options)
        at = best.x
        if np.linalg.norm((at - best.jac).clip(bounds.lb, bounds.ub) - at) < 0.5:
            break
    return at, float(best.fun)


def _other_weights(evidence: Evidence, weights: np.ndarray) -> np.ndarray:
    """For each sample, the sum of the weights of the classes that are not its candidates."""
    if not evidence.others:
        return np.ones(len(evidence))
    return np.asarray((weights.sum() - weights[evidence.classes].sum(0)).clip(max(weights.min(), TINY)))
