"""Each baseline does what its paper says, checked by hand calculation, and learns under noise."""

import dataclasses
import math
import runpy
from pathlib import Path

import keras
import numpy as np
import pytest
import scipy.special
from helpers import accuracy, assert_same_weights, backbone, blobs, fit, make_teacher
from keras import ops

import keras_jump as kj
from keras_jump import backend, baselines
from keras_jump.baselines.divide_mix import imbalance
from keras_jump.baselines.mixture import chance_of_lower
from keras_jump.data.source import Batch
from keras_jump.experiments.methods import BASELINES
from keras_jump.settings import PRESETS

DATA, TEST = blobs(size=480, noise=0.4), blobs(seed=1)
SIZE, CLASSES = 10, 3
RNG = np.random.default_rng(0)
LABELS, LOGITS = RNG.integers(CLASSES, size=SIZE).astype("int32"), RNG.normal(size=(2, SIZE, CLASSES)).astype("float32")
LOSSES = -scipy.special.log_softmax(LOGITS, axis=2)[:, range(SIZE), LABELS]
DISAGREE = LOGITS[0].argmax(1) != LOGITS[1].argmax(1)


def make(kind, **options):
    needed = {"noise_rate": DATA.wrong.mean()} if "noise_rate" in kind.option_names() else {}
    model = kind(backbone(), CLASSES, seed=0, **{**needed, **options})
    model.compile(metrics=["accuracy"])
    return model


def objective(model, logits=LOGITS, labels=LABELS, stored=None, **state):
    """The loss and the columns written, for one batch of given logits."""
    model.state.run.allocate(model.blank_run())
    model.state.run.put(**state)
    rows = {name: np.repeat(blank[None], SIZE, axis=0) for name, blank in model.blank_row().items()} | (stored or {})
    batch = Batch(0, labels, np.arange(SIZE), np.ones(SIZE, "float32"), np.full(SIZE, 1 / SIZE, "float32"))
    arguments = keras.tree.map_structure(
        ops.convert_to_tensor, (batch, list(logits[: len(model._network.members)]), rows)
    )
    loss, written = keras.tree.map_structure(backend.to_numpy, model.objective(*arguments))
    return float(loss), written


def gradient(function, at):
    steps = 0.01 * np.eye(at.size, dtype=at.dtype).reshape(-1, *at.shape)
    return np.reshape([(function(at + step) - function(at - step)) / 0.02 for step in steps], at.shape)


def smallest(losses, count, among=True):
    return np.isin(range(SIZE), np.argsort(np.where(among, losses, np.inf))[:count])


def test_cross_entropy_of_uniform_logits():
    assert objective(make(baselines.CrossEntropy), 0 * LOGITS)[0] == pytest.approx(math.log(CLASSES))


def test_decoupling_learns_from_disagreements_whatever_their_labels():
    model = make(baselines.Decoupling)
    loss, written = objective(model)
    assert loss == pytest.approx(LOSSES[:, DISAGREE].mean(axis=1).sum()) and 1 < DISAGREE.sum() < SIZE
    assert (written["flags"][:, 0] == DISAGREE).all()
    assert (objective(model, labels=(LABELS + 1) % CLASSES)[1]["flags"] == written["flags"]).all()
    assert objective(model, LOGITS[[0, 0]])[0] == 0
    assert not np.allclose(*(member.backbone.get_weights()[0] for member in model._network.members))


def test_co_teaching_trains_each_network_on_the_others_picks():
    model = make(baselines.CoTeaching)
    assert objective(model, forget_rate=0)[0] == pytest.approx(LOSSES.mean(axis=1).sum())
    picks = [smallest(losses, 7) for losses in LOSSES]
    assert (picks[0] != picks[1]).any()
    assert objective(model, forget_rate=0.3)[0] == pytest.approx(
        LOSSES[0, picks[1]].mean() + LOSSES[1, picks[0]].mean()
    )
    assert objective(model, forget_rate=0.99)[1]["flags"].sum(axis=0).tolist() == [1, 1]


def test_co_teaching_plus_picks_among_disagreements():
    model, kept = make(baselines.CoTeachingPlus), DISAGREE.sum() // 2
    assert objective(model, selecting=1)[0] == pytest.approx(objective(make(baselines.Decoupling))[0])
    assert (
        objective(model, selecting=1, forget_rate=0.5)[1]["flags"][:, 1] == smallest(LOSSES[1], kept, DISAGREE)
    ).all()
    assert objective(model, LOGITS[[0, 0]], selecting=1)[0] == pytest.approx(2 * LOSSES[0].mean())


def test_j_co_teaching_uses_the_stored_flags_and_not_those_it_writes():
    stored = {"flags": (np.arange(SIZE) < 4).astype("float32")[:, None]}
    loss, written = objective(make(baselines.JCoTeaching), stored=stored, forget_rate=0.3)
    assert loss == pytest.approx(LOSSES[0, :4].mean()) and (written["flags"][:, 0] == smallest(LOSSES[0], 7)).all()
    assert objective(make(baselines.JCoTeaching))[0] == pytest.approx(LOSSES[0].mean())
    own = objective(make(baselines.JCoTeaching, jump=False), stored=stored, forget_rate=0.3)[0]
    assert own == pytest.approx(np.sort(LOSSES[0])[:7].mean())


def test_pencil_moves_its_labels_down_the_gradient_of_the_published_loss():
    given, p = np.eye(CLASSES)[LABELS], scipy.special.softmax(LOGITS[0], axis=1)
    shift = (RNG.normal(size=(SIZE, CLASSES)) - 9 * given).astype("float32")

    def published(shift):
        d = scipy.special.softmax(10 * given + shift, axis=1)
        fit, compatibility = (p * np.log(p / d)).mean(), -(given * scipy.special.log_softmax(d, axis=1)).sum(1).mean()
        return fit + 0.1 * compatibility - 0.4 * (p * np.log(p)).mean()

    written = objective(make(baselines.PENCIL), stored={"label_shift": shift}, stage=2, label_rate=0.5)[1]
    moved = written["label_shift"] - shift
    np.testing.assert_allclose(moved, -0.5 * SIZE * CLASSES * gradient(published, shift.astype("float64")), atol=1e-3)
    np.testing.assert_allclose(moved.sum(axis=1), 0, atol=1e-5)


def test_sprl_resists_only_change_and_takes_in_all_samples_in_time():
    model = make(baselines.SPRL)
    stored = {"flags": np.zeros((SIZE, 1), "float32"), "last_prediction": scipy.special.softmax(LOGITS[0], axis=1)}
    losses = [objective(model, LOGITS * scale, stored=stored, resistance=1)[0] for scale in (0.99, 1, 1.01)]
    assert losses[1] == min(losses) == pytest.approx(scipy.special.entr(stored["last_prediction"]).sum(1).mean())
    for epochs in (5, 20, 200):
        model.state.run.put(epochs=epochs, first_tenths=3)
        tenths = [model.tenths_at(epoch) for epoch in range(model.epoch_at(0.1), math.ceil(0.85 * epochs) + 1)]
        assert tenths == sorted(tenths) and (tenths[0], tenths[-1]) == (3, 10)


def test_fine_drops_what_is_orthogonal_to_its_class_whichever_way_that_points():
    features = np.r_[np.tile([[3, 0], [-2, 0]], (10, 1)), [[0, 1]] * 4, [[1, 1]] * 2] + RNG.normal(0, 0.02, (26, 2))
    kept = make(baselines.FINE).filter(features, np.repeat([0, 1], [24, 2]), None)
    assert list(np.flatnonzero(~kept)) == [20, 21, 22, 23]


def test_topofilter_drops_a_lone_wrong_label_and_an_island():
    grid = np.mgrid[:7, :7].reshape(2, -1).T + RNG.normal(0, 0.01, (49, 2))
    labels = np.repeat([0, 1, 0], [49, 49, 6])
    labels[24] = 1
    kept = make(baselines.TopoFilter).filter(np.r_[grid, grid + 30, grid[:6] - 30], labels, None)
    assert list(np.flatnonzero(~kept)) == [24, *range(98, 104)]


def test_dividemix_targets_and_balance():
    own, joint = np.float32([[0.2, 0.6, 0.2]] * 3), np.float32([[0.1, 0.1, 0.8]] * 3)
    arguments = map(ops.convert_to_tensor, (np.zeros(3, "int32"), np.float32([1, 0.75, 0.2]), own, joint))
    expected = np.array([[1, 0, 0], [0.8, 0.15, 0.05], [0.1, 0.1, 0.8]]) ** 2
    targets = backend.to_numpy(make(baselines.DivideMix).targets(*arguments))
    np.testing.assert_allclose(targets, expected / expected.sum(axis=1, keepdims=True), atol=1e-6)
    assert float(imbalance(ops.eye(3))) == pytest.approx(0, abs=1e-6)
    assert (chance_of_lower(np.ones(9), rounds=10, tolerance=0.01, added_variance=5e-4) == 1).all()


def test_a_step_of_dividemix_on_two_views_matches_a_hand_calculation():
    class Shifting(keras.Layer):
        """The first view is shifted by 0.5, and the second by -0.5."""

        def call(self, x):
            return x + next(shifts)

    x, shifts, clean = DATA.x[:4], iter([0.5, -0.5]), np.float32([0.9, 0.2, 0.7, 0.1])
    (augment := Shifting()).built = True
    model = make(baselines.DivideMix, augment=augment, weight_decay=0.0)
    model._prepare(x, one_hot=False)
    model.state.table.reset(4, model.blank_row())
    model.state.table.set_columns(clean=np.column_stack([1 - clean, clean])[:, None])  # The peer's division counts.
    model.state.run.allocate(model.blank_run() | {"ramp": np.float32([0.4, 0])})
    partners = np.array([5, 2, 7, 0, 1, 6, 3, 4])
    model._mixup.draw = lambda rows: (0.8, ops.convert_to_tensor(partners))

    def chances(network, rows):
        return scipy.special.softmax(backend.to_numpy(model._network.members[network](rows)), axis=1)

    own, peer = ((chances(network, x + 0.5) + chances(network, x - 0.5)) / 2 for network in (0, 1))
    refined = clean[:, None] * np.eye(CLASSES)[LABELS[:4]] + (1 - clean[:, None]) * own
    targets = np.tile(np.where(clean[:, None] > 0.5, refined, (own + peer) / 2) ** 2, (2, 1))
    targets, views = targets / targets.sum(1, keepdims=True), np.r_[x + 0.5, x - 0.5]
    targets, p = 0.8 * targets + 0.2 * targets[partners], chances(0, 0.8 * views + 0.2 * views[partners])
    labelled, unlabelled = -(targets * np.log(p)).sum(1)[::2].mean(), ((p - targets) ** 2)[1::2].mean()
    balance = (np.log(1 / CLASSES / p.mean(0)) / CLASSES).sum()

    batch = Batch(x, LABELS[:4], np.arange(4, dtype="int32"), np.ones(4, "float32"), np.full(4, 0.25, "float32"))
    loss = model._train_first(keras.tree.map_structure(ops.convert_to_tensor, batch))["loss"]
    assert float(loss) == pytest.approx(labelled + 0.4 * 25 * unlabelled + balance, rel=1e-4)


@pytest.mark.parametrize("name", ["ce", "paper"])
def test_any_method_can_predict_with_averaged_weights(name):
    paper = dataclasses.replace(PRESETS["paper"], average_momentum=0.99)
    model = make(baselines.CrossEntropy, average_momentum=0.99) if name == "ce" else make_teacher(preset=paper)
    steps = []

    def note(batch, logs):
        steps.append(model.backbone.get_weights()[0])

    noting = keras.callbacks.LambdaCallback(on_train_batch_end=note)
    fit(model, DATA.x, DATA.y, batch_size=160, epochs=1, callbacks=[noting])
    average = 2 / 11 * (0.1 * steps[0] + 0.9 * steps[1]) + 9 / 11 * steps[2]
    np.testing.assert_allclose(model.backbone.get_weights()[0], average, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in BASELINES if not name.startswith("dividemix-")])
def test_only_cross_entropy_memorises_the_wrong_labels(name):
    x, (kind, options) = np.c_[DATA.x, np.random.default_rng(0).normal(size=(480, 56))], BASELINES[name]
    # These begin with plain training, in which so wide a network would have memorised all already.
    options = {"pencil": {"learning_rate": 0.003, "stages": (0.05, 0.625)}, "fine": {"start": 0.02}}.get(name, options)
    wide = keras.Sequential([keras.Input((64,)), keras.layers.Dense(256, "relu")])
    needed = {"noise_rate": DATA.wrong.mean()} if "noise_rate" in kind.option_names() else {}
    (model := kind(wide, CLASSES, seed=0, batch_size=48, **needed, **options)).compile()
    fit(model, x, DATA.y, epochs=60, **({"trusted": ~DATA.wrong} if name == "oracle" else {}))
    memorised = accuracy(model, x[DATA.wrong], DATA.y[DATA.wrong])
    most = 0.9 if name == "co-teaching-plus" else 0.5  # As published, it learns all of a batch with no disagreement.
    assert memorised > 0.99 if name == "ce" else memorised < most


def test_dividemix_trains_one_network_at_a_time_on_the_others_division():
    model, rounds = make(baselines.DivideMix, batch_size=64), []
    run = model._steps.run

    def watching(name, requests, **options):
        before = [member.head.get_weights()[0] for member in model._network.members]
        outputs = run(name, requests, **options)
        if name in ("train_first", "train_second"):
            moved = [
                (old != net.head.get_weights()[0]).any()
                for old, net in zip(before, model._network.members, strict=True)
            ]
            flags = model.state.table.column("flags")[requests[0].index, int(name == "train_first")]
            rounds.append((name, *moved, list(flags) == [1, 0] * 32))
        return outputs

    model._steps.run = watching
    fit(model, DATA.x, DATA.y, epochs=2)
    assert list(dict.fromkeys(rounds)) == [("train_first", True, False, True), ("train_second", False, True, True)]


def test_j_dividemix_uses_a_division_an_epoch_late():
    model, seen = make(baselines.JDivideMix), []

    def spoil(epoch, logs):
        seen.append(model.selected.mean())
        clean = model.state.table.column("clean")
        clean[:, -1] = (np.arange(len(clean)) < 48)[:, None] if epoch == 2 else clean[:, -1]
        model.state.table.set_columns(clean=clean)

    fit(model, DATA.x, DATA.y, epochs=5, callbacks=[keras.callbacks.LambdaCallback(on_epoch_end=spoil)])
    assert [share == 0.1 for share in seen] == [False, False, False, True, False]


def test_published_schedules_scale_to_the_run():
    def rates(kind, epochs):
        model = make(kind)
        model.state.run.allocate(model.blank_run() | {"epochs": np.float32(epochs)})
        return [model.rate_at(epoch) for epoch in range(epochs)]

    assert rates(baselines.CoTeaching, 5) == pytest.approx([1e-3, 1e-3, 1e-3, 2e-3 / 3, 1e-3 / 3])
    assert rates(baselines.DivideMix, 4) == pytest.approx([0.02, 0.02, 0.002, 0.002])
    assert rates(baselines.PENCIL, 8) == pytest.approx([0.06] * 5 + [0.2, 0.02, 0.002])
    own = baselines.CrossEntropy(backbone(), CLASSES)
    own.compile(keras.optimizers.Adam(0.5))
    fit(own, DATA.x, DATA.y, epochs=3)
    assert float(own.optimizer.learning_rate) == 0.5 and own.optimizer.beta_1 == 0.9


@pytest.mark.parametrize("name", [name for name in BASELINES if not name.startswith("dividemix-")])
def test_learns_under_noise_and_round_trips(name, tmp_path):
    kind, options = BASELINES[name]
    if name == "decoupling":  # On so few easy rows, two new networks can agree on a mistake, and then never learn.
        options = {"warmup": 0.3}
    model = make(kind, **options, learning_rate=0.02, drops=(), batch_size=48)
    trusted = {"trusted": ~DATA.wrong} if name == "oracle" else {}
    precision = kj.callbacks.SelectionMonitor(None, DATA.truth)
    fit(model, DATA.x, DATA.y, epochs=10, callbacks=[precision], **trusted)
    assert accuracy(model, TEST.x, TEST.truth) > 0.95
    if name not in ("ce", "decoupling", "co-teaching-plus"):  # The last two look for disagreement, not right labels.
        assert max(epoch["selection/precision"] for epoch in precision.history) > 0.9
    model.save(tmp_path / "m.keras")
    assert_same_weights(model, keras.saving.load_model(tmp_path / "m.keras"))
    np.testing.assert_allclose(*(ops.convert_to_numpy(m(TEST.x)) for m in (model, model.classifier())), atol=1e-5)


def test_dividemix_resumes_and_takes_a_stream(tmp_path):
    class Stream(keras.utils.PyDataset):
        num_batches = 10

        def __getitem__(self, index):
            return DATA.x[index::10], DATA.y[index::10]

    def run(*callbacks):
        keras.utils.set_random_seed(0)
        fit(model := make(baselines.JDivideMix), Stream(), epochs=6, callbacks=list(callbacks))
        return model

    def interrupt(epoch, logs):
        if epoch == 4:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(kj.callbacks.Resume(tmp_path), keras.callbacks.LambdaCallback(on_epoch_begin=interrupt))
    assert_same_weights(resumed := run(kj.callbacks.Resume(tmp_path)), run())
    assert accuracy(resumed, TEST.x, TEST.truth) > 0.95


def test_the_example_of_a_new_method():
    model = make(runpy.run_path(Path(__file__).parents[1] / "examples/own_method.py")["GeneralisedCrossEntropy"])
    assert objective(model)[0] == pytest.approx(np.mean((1 - np.exp(-0.7 * LOSSES[0])) / 0.7))


def test_mistakes():
    with pytest.raises(ValueError, match="needs `noise_rate`"):
        baselines.CoTeaching(backbone(), 3)
    with pytest.raises(ValueError, match="no option 'ramps'"):
        baselines.DivideMix(backbone(), 3, ramps=1)
    with pytest.raises(ValueError, match="trusted=mask"):
        fit(make(baselines.Oracle), DATA.x, DATA.y)
