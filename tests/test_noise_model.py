"""The model of the noise, on evidence whose truth is known."""

import dataclasses

import keras
import numpy as np
import pytest
import scipy.special
from hypothesis import example, given
from hypothesis import strategies as st
from keras.ops import convert_to_numpy, convert_to_tensor

import keras_jump as kj
from keras_jump.selection import evidence, held_out, judging
from keras_jump.selection.estimating import estimate, for_lessons
from keras_jump.selection.evidence import Evidence
from keras_jump.selection.noise_model import NoiseModel
from keras_jump.selection.pairs import Pairs


def evidence_of(probabilities, labels):
    given = np.eye(probabilities.shape[1], dtype="float32")[labels]
    tensors = convert_to_tensor(probabilities, "float32"), convert_to_tensor(given)
    rows = {**evidence.as_rows(*tensors), **evidence.band_beliefs(*tensors)}
    return Evidence.of(keras.tree.map_structure(convert_to_numpy, rows), labels, probabilities.shape[1])


def overlapping(size=6000, classes=8, spread=3.0, seed=0, bias=0.0):
    """Logits, and classes that are drawn from them: all of such a model's mistakes are its own."""
    rng = np.random.default_rng([seed, 1])
    logits = spread * rng.normal(size=(size, classes)) + bias
    return logits, (logits + rng.gumbel(size=logits.shape)).argmax(1)


def seen_in(logits, labels, settings=None, **options):
    """The noise that is reported, and each label's quality."""
    seen = evidence_of(scipy.special.softmax(logits, axis=1), labels)
    noise = estimate(seen, settings or kj.Settings(), **options).for_report
    return noise, noise.explain(seen).posterior[0]


@given(st.integers(2, 6), st.integers(0, 99))
def test_with_few_classes_the_table_loses_nothing(classes, seed):
    probabilities, labels = np.random.default_rng(seed).dirichlet(np.ones(classes), 3), np.arange(3) % classes
    np.testing.assert_allclose(evidence_of(probabilities, labels).dense(), probabilities, atol=1e-5)


def test_the_posterior_matches_a_hand_calculation():
    pairs = Pairs(np.array([1]), np.array([0]), np.array([0.2], "float32"))
    model = NoiseModel(np.array([0.5, 0.3, 0.2]), 0.5, np.array([0.06, 0.1, 0.14], "float32"), pairs, sharpness=2.0)
    explained = model.explain(evidence_of(np.array([[1, 4, 2]]) / 7, np.array([0])))
    own, rival, last = np.array([1, 16, 4]) / 21  # Squared; and the flatter copy is the belief as it came.
    drawn = 0.06 / 3 + 0.1 * 0.5 + 0.14 / 7
    joint = np.array([own * (0.7 + drawn), rival * (0.2 + drawn), last * drawn])
    assert explained.likelihoods[0] == pytest.approx(joint.sum())
    np.testing.assert_allclose(explained.posterior[:, 0], joint / joint.sum(), rtol=1e-5)


@pytest.mark.parametrize("classes", [20, 100])
@pytest.mark.parametrize("sharpness", [0.5, 1, 2])
def test_with_many_classes_the_bands_hold_at_any_sharpness(classes, sharpness):
    logits, labels = overlapping(500, classes, spread=0.5)
    seen = evidence_of(scipy.special.softmax(logits, axis=1), labels)
    exact = scipy.special.softmax(sharpness * logits, axis=1)[range(500), labels]
    assert np.log(seen.normalised(sharpness * seen.scores)[0] / exact).mean() == pytest.approx(0, abs=1e-3)


@pytest.mark.parametrize("seed", range(40, 60))
def test_a_fit_from_a_far_start_ends_no_worse_than_one_without_noise(seed):
    logits, labels = overlapping(2000, 20, spread=1, seed=seed)
    seen = evidence_of(scipy.special.softmax(2 * logits, axis=1), labels)
    blank = NoiseModel(np.bincount(labels) / 2000, 0.35)
    assert blank.with_rates(0.2, sharpness=2.0).fitted(seen, [0]).log_likelihood > blank.fitted(seen).log_likelihood - 1


def test_the_gradient_matches_differences():
    logits, labels = overlapping(200, 9, spread=1.5)
    seen, pairs = (
        evidence_of(scipy.special.softmax(logits, axis=1), labels),
        Pairs(*np.array([[1], [0]]), np.array([0.1])),
    )

    def slopes(values):
        model = NoiseModel(np.arange(1, 10) / 45, 0.45, values[10:], pairs, np.exp(values[0]), values[1:10])
        return model._slopes(seen, model._flips(seen))

    at = np.r_[0.3, np.linspace(-1, 1, 9), 0.1, 0.05, 0.2]
    expected = [(slopes(at + step)[0] - slopes(at - step)[0]) / 0.004 for step in 0.002 * np.eye(13)]
    np.testing.assert_allclose(np.r_[slopes(at)[1:]], expected, atol=0.05)


@given(st.sampled_from([2, 3, 7, 20, 100]), st.floats(0.5, 4), st.floats(0.4, 2.5), st.integers(0, 99))
@example(7, 0.5, 2.0, 49)  # Chance alone makes noise stand out, just.
@example(20, 0.5, 2.1, 31)
@example(100, 0.5, 2.3, 88)
def test_a_models_own_mistakes_are_not_noise(classes, spread, miscalibration, seed):
    logits, truth = overlapping(2000, classes, spread, seed)
    assert (seen_in(miscalibration * logits, truth)[1] < 0.5).mean() < 0.01


@given(st.sampled_from([2, 5, 30]), st.floats(0.1, 0.7), st.integers(0, 99))
def test_planted_noise_is_measured_and_quality_is_a_probability(classes, rate, seed):
    logits, truth = overlapping(classes=classes, spread=5, seed=seed)
    labels = kj.noise.symmetric(truth, rate, seed=seed)
    quality, wrong = seen_in(logits / 2, labels)[1], labels != truth
    assert 1 - quality.mean() == pytest.approx(wrong.mean(), abs=0.03)
    assert wrong[quality < 0.5].mean() == pytest.approx(1 - quality[quality < 0.5].mean(), abs=0.06)


@pytest.mark.parametrize(("flatter", "seed"), [(6, 0), (9, 1), (14, 2)])
def test_heavy_noise_is_found_by_a_weak_network_that_it_has_made_unsure(flatter, seed):
    logits, truth = overlapping(classes=10, spread=1.2, seed=seed)
    beliefs = scipy.special.softmax((logits + np.linspace(-2, 2, 10)) / flatter, axis=1)
    noise = estimate(evidence_of(beliefs, kj.noise.symmetric(truth, 0.8, seed=seed)), kj.Settings()).for_training
    assert noise.rates.sum() == pytest.approx(0.8, abs=0.06)


def test_labels_that_are_drawn_by_frequency_are_told_from_even_ones():
    (logits, truth), rng = overlapping(spread=4, bias=np.linspace(0, 8, 8)), np.random.default_rng(0)
    labels = np.where(rng.random(6000) < 0.3, rng.permutation(truth), truth)
    np.testing.assert_allclose(seen_in(logits, labels)[0].rates, [0, 0.3, 0], atol=0.04)


def test_plausible_labels_are_told_from_even_ones_once_there_is_evidence_enough():
    (logits, truth), rng = overlapping(30_000, spread=4, bias=np.linspace(0, 8, 8)), np.random.default_rng(0)
    labels = np.where(rng.random(30_000) < 0.6, (0.45 * logits + rng.gumbel(size=logits.shape)).argmax(1), truth)
    noise, quality = seen_in(logits, labels, kj.Settings(most_fitted=30_000, flatness=0.45))
    assert noise.rates[2] > 0.1 and noise.rates[:2].sum() < 0.05 and wrong_share(quality, labels, truth) > 0.6
    assert seen_in(logits[:3000], labels[:3000])[0].rates[2] == 0


def wrong_share(quality, labels, truth):
    return (labels != truth)[quality < 0.5].mean()


def test_a_gap_between_the_classes_decides_for_noise_only_if_both_are_predicted():
    truth, jitter = np.arange(100) % 2, np.random.default_rng(0).normal(size=(100, 2)) / 10
    labels = np.where(np.arange(100) < 12, 1 - truth, truth)
    np.testing.assert_array_equal(seen_in(2 * np.eye(2)[truth] + jitter, labels)[1] < 0.5, labels != truth)
    rare = (np.arange(100) < 12).astype(int)
    assert seen_in(np.array([2, 0]) + jitter + 0.1 * np.eye(2)[rare], rare)[1].min() > 0.5


@pytest.mark.parametrize("seed", range(6))
def test_beside_a_gap_noise_is_found_whole_however_little_likelihood_it_gains(seed):
    truth, rng = np.arange(200) % 3, np.random.default_rng(seed)
    labels = kj.noise.symmetric(truth, 0.3, seed=seed)
    logits = np.eye(3)[truth] * rng.normal(2, 0.3, (200, 1)) + rng.normal(0, 0.1, (200, 3))
    np.testing.assert_array_equal(seen_in(logits, labels)[1] < 0.5, labels != truth)


def test_a_bias_of_the_network_does_not_move_the_estimate():
    logits, truth = overlapping(classes=2, spread=4)
    labels = kj.noise.symmetric(truth, 0.3, seed=0)
    np.testing.assert_allclose(seen_in(logits + np.array([0, 2]), labels)[1], seen_in(logits, labels)[1], atol=0.03)


def test_evidence_that_is_worth_little_trains_but_is_not_reported():
    logits, truth = overlapping(300)
    seen = evidence_of(scipy.special.softmax(logits, axis=1), kj.noise.symmetric(truth, 0.2, seed=0))
    weak = estimate(seen, kj.Settings(), worth=0.02)
    assert weak.for_report.rates.sum() == 0 < weak.for_training.rates.sum()
    assert estimate(seen, kj.Settings()).for_report.rates.sum() == pytest.approx(0.2, abs=0.08)


def test_a_rare_class_does_not_keep_training_from_presuming_noise_between_the_others():
    logits, truth = overlapping(400, 3, spread=6, bias=np.array([0, 0, -20]))
    labels = kj.noise.asymmetric(truth, 0.2, {0: 1, 1: 0}, seed=0)
    beliefs = scipy.special.softmax(np.tanh(logits - logits.max(1, keepdims=True)), axis=1)
    # With no sample at all, the third class is not drawn from, and the noise is even.
    absent, rare = (evidence_of(beliefs, np.r_[[2] * count, labels[count:]].astype(int)) for count in (0, 2))
    assert estimate(rare, kj.Settings(), presuming=True).for_training.rates[1] == pytest.approx(0.4, abs=0.12)
    assert estimate(absent, kj.Settings(), presuming=True).for_training.rates[0] == pytest.approx(0.4, abs=0.12)


def counted(flips, sizes=(1000, 1000, 1000, 1000)):
    predicted, rng = np.repeat(range(4), sizes), np.random.default_rng(0)
    labels, draws = predicted.copy(), rng.random(len(predicted))
    for (source, target), rate in flips.items():
        labels[(predicted == source) & (draws < rate)] = target
    pairs, _ = Pairs.counted(predicted, rng.random(len(labels)), labels, np.zeros(4), 2.5)
    assert dataclasses.astuple(Pairs.from_array(pairs.as_array(4)))[2].tolist() == pairs.rates.tolist()
    return dict(
        zip(zip(pairs.sources.tolist(), pairs.targets.tolist(), strict=True), pairs.rates.tolist(), strict=True)
    )


def test_pairs_count_only_once_one_goes_one_way():
    both_ways = {(2, 3): 0.3, (3, 2): 0.3}
    assert counted(both_ways) == {}
    assert counted(both_ways | {(0, 1): 0.3}) == pytest.approx(both_ways | {(0, 1): 0.3}, abs=0.05)
    assert counted({(0, 1): 0.3, (1, 0): 0.01}, sizes=(300, 9000, 10, 10)) == {}  # As many samples go each way.


def test_a_weak_networks_lopsided_confusion_is_no_pair():
    # The draws are shared, so these send 22% of class 0 to label 1, and 15% to each of the others.
    assert counted({(0, 1): 0.52, (0, 2): 0.3, (0, 3): 0.15}, sizes=(9000,) * 4) == {}


def test_a_small_pair_that_goes_both_ways_is_overlap_even_beside_real_ones():
    assert counted({(0, 1): 0.4, (2, 3): 0.1, (3, 2): 0.1}) == pytest.approx({(0, 1): 0.4}, abs=0.05)


def with_likely_pairs(count):
    """Of 200 samples a class, 90 have the next label, and 50 of that class have theirs: likely, but not clear."""
    predicted, place = np.divmod(np.arange(3200), 200)
    rates = (predicted < 2 * count) * np.where(predicted % 2, 0.25, 0.45)
    beliefs = (1 - rates[:, None]) * np.eye(16)[predicted] + rates[:, None] * np.eye(16)[predicted ^ 1]
    beliefs += np.linspace(1e-4, 1e-3, 200)[place, None]  # So that no two samples of a class tie in sureness.
    seen = evidence_of(beliefs / beliefs.sum(1, keepdims=True), predicted ^ (place % 20 < 20 * rates))
    return estimate(seen, kj.Settings())


def test_training_allows_for_a_likely_pair_and_the_report_for_several():
    one, four = with_likely_pairs(1), with_likely_pairs(4)
    assert 0 in one.for_training.pairs.sources and not len(one.for_report.pairs.rates)
    assert {0, 2, 4, 6} <= set(four.for_report.pairs.sources)


def test_training_waits_with_pairs_that_are_counted_both_ways():
    pairs = Pairs(np.array([0, 1, 2]), np.array([1, 2, 1]), np.array([0.4, 0.3, 0.3], "float32"))
    noise = NoiseModel(np.full(3, 1 / 3), 0.45, pairs=pairs)
    assert not len(for_lessons(noise, first=True, settled=True).pairs.rates)
    early, late = (for_lessons(noise, first=False, settled=settled) for settled in (False, True))
    assert (early.pairs.sources.tolist(), early.sharpness) == ([0], 1)
    assert (late.pairs.sources.tolist(), late.sharpness) == ([0, 1, 2], 2)


def test_a_weak_network_that_is_unevenly_overconfident_shows_no_noise():
    logits, truth = overlapping(classes=10, spread=1.2)
    scales = np.random.default_rng(0).lognormal(sigma=0.7, size=(6000, 1))
    assert (seen_in(scales * logits, truth)[1] < 0.5).mean() < 0.01
    seen = evidence_of(scipy.special.softmax(scales * logits, axis=1), truth)
    assert estimate(seen, kj.Settings(least_sureness=0)).for_report.rates.sum() > 0.2


def test_a_good_network_that_is_unevenly_overconfident_shows_little_noise():
    logits, truth = overlapping(classes=4, spread=6)
    scales = np.random.default_rng(0).lognormal(sigma=0.45, size=(6000, 1))
    assert (seen_in(scales * logits, truth)[1] < 0.5).mean() < 0.01
    seen = evidence_of(scipy.special.softmax(scales * logits, axis=1), truth)
    assert estimate(seen, kj.Settings(strong_gain=5, flatness=0.45)).for_report.rates[2] > 0.1


def test_a_pair_is_never_taken_to_outvote_the_truth():
    assert counted({(0, 1): 0.8}) == pytest.approx({(0, 1): 0.2}, abs=0.05)


@given(st.lists(st.integers(0, 60), min_size=1, max_size=6), st.integers(1, 20), st.integers(0, 99))
def test_each_class_gives_its_share_of_the_held_samples(sizes, most, seed):
    labels = np.r_[np.repeat(range(len(sizes)), sizes), -2, -1]
    held = held_out.choose(labels, 0.1 + 1e-6, most, seed)
    counts, shares = np.bincount(labels[held], minlength=len(sizes)), np.array(sizes) // 10
    assert (counts <= shares).all() and len(set(held)) == min(most, shares.sum())


def test_what_labels_taught_is_measured_and_taken_off():
    (logits, labels), held = overlapping(8000), np.arange(8000) % 8 == 0
    taught = (1 - scipy.special.softmax(logits, axis=1)[range(8000), labels]) * ~held

    def measured(influence):
        flattered = logits + influence * taught[:, None] * np.eye(8)[labels]
        return held_out.own_influence(evidence_of(scipy.special.softmax(flattered, axis=1), labels), taught, held, 2.5)

    assert measured(0) == (0, 1)
    assert measured(3) == pytest.approx((3, 0.15), abs=0.25)


def judged(noise, influence, held_count=1000):
    """The influence that is taken off for the report and for training. The trained samples repeat the held ones."""
    (logits, truth), size, settings = overlapping(held_count, spread=6), 2 * held_count, kj.Settings()
    logits, labels = np.tile(logits / 6, (2, 1)), np.tile(kj.noise.symmetric(truth, noise, seed=0), 2)
    held = np.arange(size) < held_count
    taught = (1 - scipy.special.softmax(logits, axis=1)[range(size), labels]) * ~held
    seen = evidence_of(scipy.special.softmax(logits + influence * taught[:, None] * np.eye(8)[labels], axis=1), labels)
    judgement = judging.of_flattered_evidence(
        seen, lambda evidence, worth: estimate(evidence, settings, worth), taught, held, np.flatnonzero(~held), settings
    )
    return [(seen.scores[0] - view.seen.scores[0]).sum() / taught.sum() for view in judgement[:2]]


def test_flattery_that_may_be_chance_is_taken_off_only_where_there_is_noise():
    assert judged(0.5, 0.06) == pytest.approx([0.06, 0.06], abs=0.001)
    assert judged(0, 0.06)[0] == 0
    assert judged(0.5, 0.06, held_count=500) == pytest.approx([0, 0.06], abs=0.001)


def test_under_plausible_noise_a_network_is_judged_by_its_hits():
    seen = evidence_of(np.array([[0.5, 0.3, 0.2], [0.5, 0.3, 0.2]]), np.array([0, 1]))
    noise = NoiseModel(np.full(3, 1 / 3), 0.35).with_rates(0.3)
    assert held_out.fits(seen, noise) == pytest.approx(np.log([0.45, 0.31]), abs=1e-5)
    plausible = dataclasses.replace(noise, rates=np.array([0, 0, 0.3], "float32"))
    assert held_out.fits(seen, plausible).tolist() == [0, -1]
    assert [for_lessons(model, first=False, settled=True).sharpness for model in (noise, plausible)] == [1, 2]


def test_an_epoch_is_worse_only_if_that_is_clear():
    best, jitter = np.zeros(1000), np.tile([0.5, -0.5], 500)
    assert held_out.is_worse(jitter - 0.02, best, 2.5) and not held_out.is_worse(jitter - 0.01, best, 2.5)
    assert not held_out.is_worse(np.full(10, -0.2), best[:10], 2.5) and not held_out.is_worse(
        jitter, best * np.nan, 2.5
    )
