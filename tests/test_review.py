"""Learning from reviewed labels, and the samples that are drawn for review."""

import keras
import numpy as np
import pandas as pd
import pytest
from helpers import blobs, f1, fit, flagged, make_teacher
from hypothesis import given
from hypothesis import strategies as st

import keras_jump as kj
from keras_jump.selection.evidence import Evidence
from keras_jump.selection.noise_model import NoiseModel
from keras_jump.selection.review import Review
from keras_jump.workflow.review import spot_check


def patterned(size=1500):
    """Four clusters of three classes. Nearly all of the last, which is of class 0, is labelled 1."""
    data = blobs(size, classes=4, noise=0)
    slips = (data.truth == 3) & (np.random.default_rng(1).random(size) < 0.75)
    return data._replace(y=np.where(slips, 1, data.truth % 3), truth=data.truth % 3)


@pytest.mark.parametrize("members", [1, pytest.param(4, marks=pytest.mark.slow)])
def test_a_review_mends_noise_that_the_network_would_learn(members):
    data = patterned()

    def trained(**review):
        model = kj.backbones.ensemble((8,), members) if members > 1 else None
        fit(teacher := make_teacher(model=model, members=members), data.x, data.y, batch_size=100, **review)
        return teacher, (teacher.predict(data.x, batch_size=1500, verbose=0).argmax(1) == data.truth).mean()

    assert trained()[1] < 0.8
    teacher, accuracy = trained(reviewed=dict(enumerate(data.truth[:150])))
    assert accuracy > 0.97 and f1(flagged(teacher)[150:], data.wrong[150:]) > 0.9
    assert teacher.noise_rate == pytest.approx(data.wrong[150:].sum() / 1500, abs=0.03)
    decided = teacher.label_report().set_index("id").loc[range(150)]
    assert list(decided["given_label"]) == list(data.truth[:150]) and (decided["label_quality"] == 1).all()


def learned(data, size):
    """The evidence of a network that has learned the labels as they are, and a model of no noise."""
    cluster = pd.factorize(blobs(size, classes=4, noise=0).truth)[0]
    beliefs = pd.crosstab(cluster, data.y, normalize="index").to_numpy()[cluster] * 0.97 + 0.01
    anyhow = Evidence(np.tile(np.arange(3)[:, None], size), np.log(beliefs.T), 3)
    return anyhow.relabelled(data.y), NoiseModel(np.bincount(data.y) / size, 0.35)


def test_only_a_review_that_shows_something_of_all_samples_is_followed():
    data = patterned(600)
    seen, noise = learned(data, 600)

    def review(rows, truth=data.truth):
        return Review.fitted(seen[rows], truth[rows], noise, 2.5)

    quality = review(np.arange(200)).explain(seen).posterior[0]
    assert f1(quality < 0.5, data.wrong) > 0.95
    assert review(data.wrong) is None  # Corrections alone.
    assert review(seen.scores[0] < seen.scores[1]) is None  # Suspects alone.
    assert review(np.arange(200), truth=data.y) is None  # All confirmed.
    assert review(np.arange(3)) is None


@given(st.integers(2, 9), st.integers(0, 99))
def test_relabelling_keeps_the_beliefs_in_the_label_and_the_likeliest_classes(classes, seed):
    rng = np.random.default_rng(seed)
    beliefs, first, second = rng.dirichlet(np.ones(classes), 4), *rng.integers(classes, size=(2, 4))
    seen = Evidence(np.tile(np.arange(min(classes, 6))[:, None], 4), np.log(beliefs.T[:6]), min(classes, 6))
    first, second = first % seen.num_classes, second % seen.num_classes
    twice = seen.relabelled(first).relabelled(second)
    assert list(twice.labels) == list(second) and twice.dense() == pytest.approx(seen.dense(), abs=1e-5)


@pytest.mark.parametrize(
    ("reviewed", "message"),
    [([0, 1], "must map row numbers"), ({600: 1}, "key 600"), ({-1: 1}, "from 0 to 599"), ({3: 7}, "from 0 to 2")],
)
def test_a_review_that_does_not_fit_the_data_is_refused(reviewed, message):
    data = blobs()
    with pytest.raises(ValueError, match=message):
        fit(make_teacher(), data.x, data.y, reviewed=reviewed)


@pytest.mark.slow
def test_a_reviewed_run_goes_on_as_if_never_stopped(tmp_path):
    data, names = patterned(), np.array(["ant", "bee", "cat"], object)
    options = {"batch_size": 100, "reviewed": pd.Series(names[data.truth]).where(np.arange(1500) < 150)}
    fit(teacher := make_teacher(warmup_epochs=2), data.x, names[data.y], epochs=4, **options)
    teacher.save(tmp_path / "teacher.keras")
    loaded = keras.saving.load_model(tmp_path / "teacher.keras")
    for model in (teacher, loaded):
        fit(model, data.x, names[data.y], initial_epoch=4, epochs=7, **options)
    assert flagged(loaded).mean() > 0.1
    pd.testing.assert_frame_equal(loaded.label_report(), teacher.label_report())


@given(st.integers(1, 600), st.integers(0, 99))
def test_the_spot_check_follows_its_samples_when_they_move(size, seed):
    contents = pd.Series([f"f{number:x}" for number in range(size)])
    turns = spot_check.order(contents, seed)
    assert sorted(turns[turns >= 0]) == list(range(min(size, 200)))
    assert spot_check.order(contents[::-1], seed).sort_index().equals(turns)


def test_the_spot_check_gives_every_sample_the_same_chance_copies_too():
    contents = pd.Series(["same"] * 500 + [f"f{number:x}" for number in range(500)])
    shares = [(spot_check.order(contents, seed)[:500] >= 0).sum() / 200 for seed in range(50)]
    assert np.mean(shares) == pytest.approx(0.5, abs=0.015) and 0.02 < np.std(shares) < 0.045
