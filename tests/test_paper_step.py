"""The published method, against an independent calculation in NumPy."""

import keras
import numpy as np
import pytest
import scipy.linalg
import scipy.special
from helpers import blobs, f1, fit, flagged, make_teacher

import keras_jump as kj

RATE, TEMPERATURE, BITS = 0.1, 3.0, 8
DATA = blobs(size=24, noise=0.5)


def paper_teacher(**options):
    """A teacher past warm-up, with a table of random flags and no dropout."""
    options = {"temperature": TEMPERATURE, "code_length": BITS, "warmup_epochs": 0, **options}
    optimizer = keras.optimizers.SGD(RATE, weight_decay=options.pop("weight_decay", None))
    keras.utils.set_random_seed(1)
    teacher = make_teacher(preset="paper", optimizer=optimizer, **options)
    for dropout in teacher._network.hadamard_head.dropout_layers:
        dropout.rate = 0.0
    fit(teacher, DATA.x, DATA.y, epochs=0)
    teacher.state.table.set_columns(flags=np.random.default_rng(0).random((24, 1)) < 0.5, visits=1)
    return teacher


def parameters(teacher):
    network = teacher._network
    layers = [teacher.backbone.layers[0], network.head, *network.hadamard_head.dense_layers]
    return [weight.astype("float64") for layer in layers for weight in layer.get_weights()]


def reference(weights):
    """Each sample's loss, the variance of its bit losses, and whether the classifier agrees."""
    w, b, wc, bc, w1, b1, w2, b2, w3, b3 = weights
    features = np.maximum(DATA.x @ w + b, 0)
    log_p = scipy.special.log_softmax((features @ wc + bc) / TEMPERATURE, axis=1)
    h = np.tanh(np.maximum(np.maximum(features @ w1 + b1, 0) @ w2 + b2, 0) @ w3 + b3).clip(-1 + 1e-4, 1 - 1e-4)
    on, p = (scipy.linalg.hadamard(BITS)[DATA.y] + 1) / 2, (h + 1) / 2
    bit_losses = -on * np.log(p) - (1 - on) * np.log(1 - p)
    return bit_losses.mean(1) - log_p[np.arange(24), DATA.y], bit_losses.var(1, ddof=1), log_p.argmax(1) == DATA.y


def numerical_gradient(weights, flags):
    gradients = [np.zeros_like(weight) for weight in weights]
    for weight, gradient in zip(weights, gradients, strict=True):
        for index in np.ndindex(weight.shape):
            for sign in (1, -1):
                weight[index] += sign * 1e-7
                gradient[index] += sign * (reference(weights)[0] @ flags) / 24 / 2e-7
                weight[index] -= sign * 1e-7
    return gradients


def one_step(teacher):
    return fit(teacher, DATA.x, DATA.y, epochs=1, batch_size=24).history["loss"][0]


@pytest.mark.parametrize("jump_step", [1, 2])
@pytest.mark.core
def test_loss_gradient_and_flags_match_numpy(jump_step):
    losses, variances, agrees = reference(parameters(paper_teacher()))
    threshold = np.sort(variances)[7:9].mean()
    teacher = paper_teacher(threshold=threshold, jump_step=jump_step)
    before, stored = parameters(teacher), teacher.state.table.column("flags")[:, 0]
    verdicts = (variances < threshold) | agrees
    assert (verdicts != agrees).any() and (verdicts != (variances < threshold)).any() and (verdicts != stored).any()
    used = verdicts if jump_step == 1 else stored

    assert one_step(teacher) == pytest.approx(losses @ used / 24, rel=1e-4)
    for old, new, gradient in zip(before, parameters(teacher), numerical_gradient(before, used), strict=True):
        np.testing.assert_allclose((old - new) / RATE, gradient, atol=2e-5)
    np.testing.assert_array_equal(teacher.state.table.column("flags")[:, 0], verdicts)
    np.testing.assert_allclose(teacher.state.table.column("variance"), variances, rtol=1e-3)


def test_gradient_ignores_the_flags_that_the_step_writes():
    strict, lenient = paper_teacher(threshold=0.0), paper_teacher(threshold=1e9)
    one_step(strict), one_step(lenient)
    assert lenient.selected.all() and not strict.selected.all()
    for one, other in zip(parameters(strict), parameters(lenient), strict=True):
        np.testing.assert_array_equal(one, other)


@pytest.mark.core
def test_no_flagged_row_means_no_update_not_even_weight_decay():
    teacher = paper_teacher(weight_decay=0.5)
    teacher.state.table.set_columns(flags=0)
    before = parameters(teacher)
    assert one_step(teacher) == 0
    for old, new in zip(before, parameters(teacher), strict=True):
        np.testing.assert_array_equal(old, new)
    assert teacher.selected.any()


def test_a_longer_jump_uses_an_older_verdict():
    teacher = paper_teacher(jump_step=4, threshold=1e9)
    teacher.state.table.set_columns(flags=0)
    losses = [one_step(teacher) for _ in range(4)]
    assert losses[:3] == [0, 0, 0] and losses[3] > 0


def test_warmup_trains_on_every_row_and_already_writes_flags():
    teacher = paper_teacher(warmup_epochs=1, threshold=0.0)
    losses, _, agrees = reference(parameters(teacher))
    assert one_step(teacher) == pytest.approx(losses.mean(), rel=1e-4)
    np.testing.assert_array_equal(teacher.state.table.column("flags")[:, 0], agrees)


def test_a_sample_that_warmup_never_reached_starts_rejected():
    data, teacher = blobs(), make_teacher(preset="paper", warmup_epochs=1)
    fit(teacher, data.x, data.y, epochs=2, steps_per_epoch=2, batch_size=16)
    unseen = teacher.state.table.column("visits") == 0
    assert unseen.any() and not teacher.selected[unseen].any()


@pytest.mark.parametrize("initial_table", ["warmup", "random", "instant"])
def test_initial_tables(initial_table):
    data, flags = blobs(), []
    teacher = make_teacher(preset="paper", warmup_epochs=3, initial_table=initial_table)
    record = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: flags.append(teacher.state.table.column("flags")[:, 0])
    )
    fit(teacher, data.x, data.y, epochs=4, callbacks=[record, kj.callbacks.IdentifierTableRefresh(0.1)])
    after_warmup, one_later = ((table == ~data.wrong).mean() for table in flags[2:])
    if initial_table == "warmup":
        assert after_warmup > 0.95
    elif initial_table == "random":
        assert 0.4 < after_warmup < 0.6 and one_later - after_warmup == pytest.approx(0.05, abs=0.03)
    else:
        assert flags[2].all() and one_later > 0.95


def test_refresh_rate_rewrites_each_flag_on_that_share_of_visits():
    teacher, rewritten = paper_teacher(threshold=1e9), []
    for _ in range(8):
        teacher.state.table.set_columns(flags=0)
        fit(teacher, DATA.x, DATA.y, epochs=1, callbacks=[kj.callbacks.IdentifierTableRefresh(0.25)])
        rewritten.append(teacher.selected)
    np.testing.assert_array_equal(np.sum(rewritten, axis=0), 2)
    assert np.sum(rewritten, axis=1).max() <= 8


@pytest.mark.parametrize("predict_with", ["classifier", "hadamard"])
def test_either_head_predicts_and_planted_errors_are_found(predict_with):
    data = blobs()
    teacher = make_teacher(preset="paper", predict_with=predict_with)
    fit(teacher, data.x, data.y)
    probabilities = teacher.predict(data.x, verbose=0)
    assert (probabilities.argmax(1) == data.truth).mean() > 0.97
    assert f1(flagged(teacher), data.wrong) > 0.95
    np.testing.assert_allclose(teacher.classifier().predict(data.x, verbose=0), probabilities, atol=1e-5)
    if predict_with == "hadamard":
        signs = np.sign(keras.ops.convert_to_numpy(teacher._network.hadamard_head(teacher.backbone(data.x))))
        np.testing.assert_array_equal(probabilities.argmax(1), (signs @ scipy.linalg.hadamard(32)[:3].T).argmax(1))
