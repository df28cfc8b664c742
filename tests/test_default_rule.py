"""The default rule: what it reports, and the hard cases that it must carry over to."""

import keras
import numpy as np
import pytest
from helpers import Data, accuracy, backbone, blobs, f1, fit, flagged, make_teacher
from keras.ops import convert_to_numpy, convert_to_tensor

import keras_jump as kj
from keras_jump.data.source import Batch
from keras_jump.engine.table import IdentifierTable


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


@pytest.mark.parametrize(("classes", "noise"), [(5, 0.2), (5, 0.85), (2, 0.55)])
def test_warmup_already_allows_for_the_noise(classes, noise):
    data, teacher = blobs(size=3000, classes=classes, noise=noise), make_teacher(classes, warmup_epochs=4)
    fit(teacher, data.x, data.y, epochs=4, batch_size=100)
    assert teacher.noise_rate == pytest.approx(data.wrong.mean(), abs=0.03)
    belief_in_truth = teacher.predict(data.x, batch_size=3000, verbose=0)[np.arange(3000), data.truth]
    assert belief_in_truth.mean() > 0.65  # Fitting the heavy noise as it is would give 0.32.


def overlapping(size, noise=0.0, seed=0, useless=0):
    """Two classes, one a third of the samples, that the best model tells apart four times in five."""
    rng = np.random.default_rng([seed, 2])
    truth = (rng.random(size) < 1 / 3).astype(int)
    x = np.hstack([rng.normal(size=(size, 8)) + 0.55 * truth[:, None], rng.normal(size=(size, useless))])
    return Data(x.astype("float32"), kj.noise.symmetric(truth, noise, seed=seed), truth)


def test_classes_that_overlap_are_not_flagged_and_an_overfitted_network_is_not_kept():
    data, test = overlapping(2000, useless=60), overlapping(4000, seed=1, useless=60)
    teacher = make_teacher(2, model=kj.backbones.mlp((68,)), optimizer=keras.optimizers.Adam())
    fit(teacher, data.x, data.y, epochs=25)
    assert flagged(teacher).mean() < 0.01 and teacher.state.run.get("epochs_overfitted") > 10
    probabilities = teacher.predict(test.x, batch_size=4000, verbose=0)
    hits = (probabilities.argmax(1) == test.truth).mean()
    assert hits > 0.76 and probabilities.max(1).mean() == pytest.approx(hits, abs=0.04)


@pytest.mark.filterwarnings("ignore:Nothing could be learned")
@pytest.mark.parametrize(("size", "batch_size", "noise"), [(200, 512, 0), (150, 32, 1), (40, 32, 1)])
def test_weak_evidence_means_few_flags(size, batch_size, noise):
    data, teacher = overlapping(size, noise), make_teacher(2, optimizer=keras.optimizers.Adam())
    fit(teacher, data.x, data.y, batch_size=batch_size, epochs=20)
    assert flagged(teacher).mean() <= 0.02


def test_class_weight_does_not_move_the_report():
    data, rates = overlapping(4000, 0.3), []
    for class_weight in (None, {1: 2.8}):
        fit(
            teacher := make_teacher(2),
            data.x * 2 + 1.5 * data.truth[:, None],
            data.y,
            class_weight=class_weight,
            batch_size=128,
        )
        rates.append(teacher.noise_rate)
    assert rates == pytest.approx([data.wrong.mean()] * 2, abs=0.02)


def test_errors_are_found_among_rare_positives():
    rng, rows = np.random.default_rng(0), np.arange(4000)
    truth, wrong, teacher = rows < 40, rows >= 3990, make_teacher(2)
    fit(
        teacher,
        (rng.normal(size=(4000, 8)) + 2.1 * truth[:, None]).astype("float32"),
        (truth | wrong).astype(int),
        batch_size=100,
    )
    assert wrong[teacher.label_report()["id"][:10]].all() and f1(flagged(teacher), wrong) > 0.85


def test_new_rows_are_judged_by_their_own_noise_where_they_show_it():
    clean, noisy, teacher = blobs(noise=0), blobs(seed=1), make_teacher()
    fit(teacher, clean.x, clean.y, epochs=4)
    assert f1(teacher.label_report(noisy.x, noisy.y).sort_values("id")["is_label_issue"].to_numpy(), noisy.wrong) > 0.95


def test_a_visit_teaches_what_the_table_says():
    teacher = make_teacher(3)
    teacher.state.run.allocate(teacher._preset.blank_run() | {"selecting": np.float32(1)})
    # A doubted label and a confirmed one. A mastered one rests three epochs in four, and so does a mastered rival.
    rows = {"given_share": [0.3, 0.3, 1, 0], "suggested": [2] * 4, "suggested_share": [0.2, 0.2, 0, 0.5]}
    rows |= {"confirmed": [0, 1, 0, 0], "variance": [1, 1, 0, 1], "belief": [0.3, 0.3, 0.9, 0.1]}
    rows["rival_belief"] = [[0.6, 0.1], [0.6, 0.1], [0.1, 0], [0.9, 0]]
    rows["group"] = [0] * 4
    batch = Batch(
        None,
        convert_to_tensor([1] * 4),
        convert_to_tensor([0, 1, 2, 3], "int32"),
        convert_to_tensor([2.0, 1, 1, 1]),
        None,
    )
    target = teacher._preset.target(batch, {name: convert_to_tensor(row, "float32") for name, row in rows.items()})
    expected = [[0, 0.6, 0.4], [0, 1, 0], [0, 1, 0], [0, 0, 1]]
    np.testing.assert_allclose(convert_to_numpy(target.classes), expected, atol=1e-6)
    np.testing.assert_allclose(convert_to_numpy(target.weights), [1, 1, 4, 2], atol=1e-6)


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
    assert sum(column.nbytes for column in table.columns().values()) / 1000 + label_and_checksum == 88
