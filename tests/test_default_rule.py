"""The default rule: its arithmetic, and the hard cases that it must carry over to."""

import keras
import numpy as np
import pytest
from helpers import accuracy, backbone, blobs, f1, fit, flagged, make_teacher
from hypothesis import given
from hypothesis import strategies as st
from keras.ops import convert_to_numpy, convert_to_tensor

import keras_jump as kj
from keras_jump.engine.table import IdentifierTable
from keras_jump.selection import audit, belief
from keras_jump.selection.posterior import Beliefs, NoiseModel


@given(st.integers(2, 6), st.lists(st.booleans(), min_size=1, max_size=4), st.integers(0, 99))
def test_with_few_classes_the_stored_belief_is_the_whole_moving_average(classes, visits, seed):
    rng, labels = np.random.default_rng(seed), np.arange(3) % classes
    rows = {name: np.stack([value] * 3) for name, value in belief.blank_row(classes).items()}
    expected = None
    for trained in visits:
        p, weight = rng.dirichlet(np.ones(classes), 3).astype("float32"), 0.3 if trained else 0.6
        expected = p if expected is None else (1 - weight) * expected + weight * p
        arguments = keras.tree.map_structure(convert_to_tensor, (rows, p, np.eye(classes, dtype="float32")[labels]))
        rows = keras.tree.map_structure(convert_to_numpy, belief.update(*arguments, trained))
    np.testing.assert_allclose(Beliefs.of(rows, labels, classes).dense(), expected, atol=1e-5)


def test_posterior_matches_a_hand_calculation():
    labels, belief_in_label = np.array([0, 0, 0, 1, 1, 1]), np.array([0.9, 0.8, 0.7, 0.9, 0.6, 0.2], "float32")
    beliefs = Beliefs(np.stack([labels, 1 - labels]), np.stack([belief_in_label, 1 - belief_in_label]), 2)
    # Four rows look like class 0, and one of them is labelled 1. Two look like class 1, both labelled so.
    agreement = 5.5 / 7
    zero_labelled_one, one_labelled_one = (1 + 2 * (1 - agreement)) / 6, (2 + 2 * agreement) / 4
    expected = 0.2 * one_labelled_one / (0.2 * one_labelled_one + 0.8 * zero_labelled_one)
    assert NoiseModel(beliefs).posterior()[0, -1] == pytest.approx(expected, rel=1e-5)


def test_noise_rate_matrix_and_probabilities_for_cleanlab():
    data = blobs(size=1800, noise=0)
    y = kj.noise.asymmetric(data.truth, 0.3, {0: 1}, seed=0)
    teacher = make_teacher()
    fit(teacher, data.x, y)
    assert teacher.noise_rate == pytest.approx((y != data.truth).mean(), abs=0.015)
    flipped = y[data.truth == 0].mean()
    np.testing.assert_allclose(teacher.noise_matrix, [[1 - flipped, flipped, 0], [0, 1, 0], [0, 0, 1]], atol=0.03)
    np.testing.assert_allclose(teacher.noise_matrix.sum(1), 1)
    find_label_issues = pytest.importorskip("cleanlab.filter").find_label_issues
    assert f1(find_label_issues(y, teacher.pred_probs(), n_jobs=1), y != data.truth) > 0.85


def test_clean_labels_are_left_alone():
    data, teacher = blobs(noise=0), make_teacher()
    fit(teacher, data.x, data.y)
    assert not flagged(teacher).any() and teacher.noise_rate < 0.005


def test_a_few_errors_are_found_too():
    data, teacher = blobs(noise=0.04), make_teacher()
    fit(teacher, data.x, data.y, epochs=15)
    assert f1(flagged(teacher), data.wrong) > 0.8


def test_a_class_of_two_survives_and_a_class_of_none_does_no_harm():
    data, teacher = blobs(sizes=[200, 200, 2], noise=0), make_teacher(4)
    y = np.where(data.truth < 2, kj.noise.symmetric(data.truth % 2, 0.3, seed=0), 2)
    fit(teacher, data.x, y, epochs=30)
    predicted = teacher.predict(data.x, verbose=0).argmax(1)
    assert (predicted == data.truth).mean() > 0.98 and (predicted[data.truth == 2] == 2).all()
    assert not flagged(teacher)[data.truth == 2].any()
    np.testing.assert_allclose(teacher.noise_matrix[3], [0, 0, 0, 1])


@pytest.mark.parametrize("size", [4, 100])
def test_very_few_rows(size):
    data, teacher = blobs(size=size, noise=0.2 * (size > 4)), make_teacher()
    fit(teacher, data.x, data.y, epochs=30)
    assert accuracy(teacher, data.x, data.truth) > 0.95 and (flagged(teacher) == data.wrong).mean() > 0.95


@pytest.mark.parametrize("seed", range(4))
def test_selecting_before_anything_is_learned_does_not_lock_in_swapped_classes(seed):
    keras.utils.set_random_seed(seed)
    data, model = blobs(size=90), keras.Sequential([keras.layers.Dense(4), keras.layers.BatchNormalization()])
    teacher = make_teacher(model=model, head_width=4, code_length=4, warmup_epochs=1, seed=seed)
    fit(teacher, data.x, data.y, epochs=25, batch_size=16)
    assert accuracy(teacher, data.x, data.truth) > 0.6  # Swapping two of three classes leaves a third.


def test_a_label_that_outvotes_the_predicted_class_is_put_down_to_the_network():
    labels, predicted = np.repeat([0, 1, 1, 0], [5, 45, 30, 20]), np.repeat([0, 0, 1, 1], [5, 45, 30, 20])
    belief_in_label = np.where(labels == predicted, 0.9, 0.1)
    noise = NoiseModel(Beliefs(np.stack([labels, 1 - labels]), np.stack([belief_in_label, 1 - belief_in_label]), 2))
    np.testing.assert_array_equal(noise.misread(), (predicted == 0) & (labels == 1))


def test_random_labels_are_said_to_teach_nothing():
    data, teacher = blobs(size=1500, noise=1), make_teacher()
    with pytest.warns(UserWarning, match="Nothing could be learned"):
        history = fit(teacher, data.x, data.y).history
    assert np.isfinite(history["loss"]).all() and np.isnan(teacher.noise_rate)
    with pytest.warns(UserWarning, match="Nothing could be learned"):
        assert not flagged(teacher).any()


def test_warmup_ends_when_the_network_starts_to_memorise():
    data, teacher = blobs(size=2000, noise=0.5), make_teacher(model=keras.Sequential([keras.layers.Dense(512, "relu")]))
    x = np.hstack([data.x, np.random.default_rng(0).normal(size=(2000, 300))])
    stop = keras.callbacks.LambdaCallback(on_epoch_end=lambda e, _: setattr(teacher, "stop_training", e == 7))
    trusted = fit(teacher, x, data.y, epochs=1000, callbacks=[stop]).history["trusted"]
    assert trusted[3] < 1


@pytest.mark.parametrize(("classes", "noise", "allowed"), [(5, 0.2, 0), (5, 0.85, 0.85), (2, 0.55, 0)])
def test_warmup_allows_for_noise_only_where_most_labels_are_wrong(classes, noise, allowed):
    data, teacher = blobs(size=3000, classes=classes, noise=noise), make_teacher(classes, warmup_epochs=4)
    fit(teacher, data.x, data.y, epochs=4, batch_size=100)
    assert teacher.state.run.get("noise_background").sum() == pytest.approx(allowed, abs=0.08)
    belief_in_truth = teacher.predict(data.x, batch_size=3000, verbose=0)[np.arange(3000), data.truth]
    assert belief_in_truth.mean() > 0.65  # Fitting the heavy noise as it is would give 0.32.


@pytest.mark.parametrize(("held", "strictness"), [(9, 1), (100, 0.5), (1000, 0)])
def test_a_small_audit_earns_no_leniency_even_if_its_chances_are_all_alike(held, strictness):
    alike = audit.Chances(np.arange(held) % 2, np.full(held, 0.5))
    assert audit.Audit.compare(alike, alike, np.array([0.5, 0.5])).strictness == pytest.approx(strictness)


def test_hundreds_of_classes():
    truth = np.arange(6000) % 300
    x = np.random.default_rng(0).normal(size=(300, 32))[truth].astype("float32")
    y, teacher = (
        kj.noise.symmetric(truth, 0.3, seed=0),
        make_teacher(300, model=keras.Sequential([keras.layers.Dense(64)])),
    )
    fit(teacher, x, y, batch_size=128)
    assert f1(flagged(teacher), y != truth) > 0.95 and accuracy(teacher, x, truth) > 0.97


def test_a_million_samples_in_a_thousand_classes_take_under_100_mb():
    table = IdentifierTable()
    table.reset(1000, kj.JumpTeacher(backbone(), 1000)._preset.blank_row())
    label_and_checksum = 8
    assert sum(column.nbytes for column in table.columns().values()) / 1000 + label_and_checksum == 84
