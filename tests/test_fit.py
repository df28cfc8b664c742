"""`fit` on arrays: the fast path, and what Keras users expect of its arguments."""

import keras
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from helpers import accuracy, assert_same_weights, backbone, blobs, f1, fit, flagged, make_teacher, spy_on_steps

import keras_jump as kj
from keras_jump.experiments.measuring import predicted_classes

DATA = blobs()


@pytest.fixture(scope="module")
def trained():
    keras.utils.set_random_seed(0)
    teacher = make_teacher()
    fit(teacher, DATA.x, DATA.y)
    return teacher


@pytest.mark.core
def test_finds_planted_errors_and_learns_the_true_classes(trained):
    report = trained.label_report()
    assert list(report) == ["id", "given_label", "predicted_label", "label_quality", "is_label_issue"]
    assert report["label_quality"].is_monotonic_increasing and report["label_quality"].between(0, 1).all()
    by_id = report.set_index("id").sort_index()
    np.testing.assert_array_equal(by_id["given_label"], DATA.y)
    assert (by_id["predicted_label"] == DATA.truth).mean() > 0.98
    assert f1(flagged(trained), DATA.wrong) > 0.97
    assert accuracy(trained, DATA.x, DATA.truth) > 0.98


@pytest.mark.core
def test_evaluate_is_the_cross_entropy_of_predict(trained):
    p, weights = trained.predict(DATA.x, verbose=0), np.linspace(0, 2, 600)
    loss, hits = trained.evaluate(DATA.x, DATA.y, sample_weight=weights, batch_size=70, verbose=0)
    assert loss == pytest.approx(-(weights * np.log(p[np.arange(600), DATA.y])).mean(), rel=1e-4)
    assert hits == pytest.approx((p.argmax(1) == DATA.y).mean())
    assert trained.evaluate(DATA.x, DATA.y, verbose=0, return_dict=True).keys() == {"loss", "accuracy"}


def test_report_on_rows_not_trained_on_leaves_the_table_alone(trained):
    new, before = blobs(size=200, seed=5), trained.label_report()
    report = trained.label_report(new.x, new.y).sort_values("id")
    assert f1(report["is_label_issue"].to_numpy(), new.wrong) > 0.95
    assert trained.label_report(new.x[:1], [(new.truth[0] + 1) % 3])["is_label_issue"].all()
    pd.testing.assert_frame_equal(trained.label_report(), before)


def test_rejected_and_held_samples_get_no_backward_pass_and_all_are_scored_when_due():
    teacher, epochs = make_teacher(warmup_epochs=2, optimizer=keras.optimizers.Adam(0.003)), []
    seen = spy_on_steps(teacher)

    def record(epoch, logs):
        epochs.append((teacher.selected, *(np.concatenate([np.arange(0), *seen[name]]) for name in seen)))
        for batches in seen.values():
            batches.clear()

    fit(teacher, DATA.x, DATA.y, epochs=12, callbacks=[keras.callbacks.LambdaCallback(on_epoch_end=record)])
    held = teacher._preset.watched
    for selected, trained_on, _ in epochs[2:]:
        assert selected[trained_on].all() and (~selected).sum() > 100 and len(set(trained_on)) == len(trained_on)
    assert len(held) >= 58 and not any(np.isin(trained_on, held).any() for _, trained_on, _ in epochs)
    assert [len(scored) - len(held) for *_, scored in epochs] == [600 * (e in (0, 1, 2, 3, 5, 8)) for e in range(12)]


def test_a_five_epoch_fit_selects():
    history = fit(make_teacher(), DATA.x, DATA.y, epochs=5).history
    assert history["trusted"][0] == 1 and history["trusted"][-1] < 0.9


def test_each_epoch_has_a_new_order_also_across_fits():
    teacher = make_teacher(preset="paper")
    seen = spy_on_steps(teacher)
    for epochs in (2, 1):
        fit(teacher, DATA.x, DATA.y, epochs=epochs, batch_size=600)
    fit(teacher, DATA.x, DATA.y, epochs=1, batch_size=600, shuffle=False)
    assert len({tuple(ids) for ids in seen["train_step"]}) == 4
    np.testing.assert_array_equal(seen["train_step"][-1], np.arange(600))


def test_progress_bar_and_callbacks_count_the_steps_taken(capsys):
    counts, promised = [], []

    class Counter(keras.callbacks.Callback):
        def on_epoch_begin(self, epoch, logs=None):
            counts.append(0), promised.append(self.params["steps"])

        def on_train_batch_end(self, batch, logs=None):
            counts[-1] += 1

    fit(make_teacher(), DATA.x, DATA.y, epochs=5, verbose=2, callbacks=[Counter()])
    assert counts == promised and counts[-1] < 17
    assert f"\n{counts[-1]}/{counts[-1]} - " in capsys.readouterr().out


@pytest.mark.core
def test_a_schedule_in_steps_runs_its_course():
    schedule = keras.optimizers.schedules.PolynomialDecay(0.02, 19 * 10, end_learning_rate=0.0)
    teacher, rates = make_teacher(optimizer=keras.optimizers.Adam(schedule)), []
    seen = spy_on_steps(teacher)
    record = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: rates.append(float(teacher.optimizer.learning_rate))
    )
    fit(teacher, DATA.x, DATA.y, callbacks=[record])
    assert len(seen["train_step"]) < 160
    np.testing.assert_allclose(rates, np.linspace(0.018, 0, 10), atol=1e-6)


@pytest.mark.parametrize("kind", ["optimizer", "regulariser"])
@pytest.mark.core
def test_weight_decay_keeps_its_strength_over_fewer_steps(kind):
    x = np.concatenate([DATA.x, np.zeros((600, 1), "float32")], axis=1)  # Only decay moves the last input's weights.
    penalty = keras.regularizers.L2(0.01) if kind == "regulariser" else None
    dense = keras.layers.Dense(32, activation="relu", kernel_regularizer=penalty)
    optimizer = keras.optimizers.SGD(0.2, weight_decay=None if penalty else 0.02)
    model = keras.Sequential([keras.Input((9,)), dense])
    teacher = make_teacher(model=model, optimizer=optimizer, preset=kj.Settings(average_momentum=0))
    seen, before = spy_on_steps(teacher), dense.get_weights()[0][-1]
    fit(teacher, x, DATA.y)
    assert len(seen["train_step"]) < 175
    np.testing.assert_allclose(dense.get_weights()[0][-1], before * (1 - 0.2 * 0.02) ** 190, rtol=3e-3)


def test_a_seed_repeats_a_run_whatever_form_the_data_has(trained, tmp_path):
    np.save(tmp_path / "x.npy", DATA.x)
    forms = [
        (np.load(tmp_path / "x.npy", mmap_mode="r"), DATA.y[:, None]),
        (pd.DataFrame(DATA.x.astype("float64")), keras.utils.to_categorical(DATA.y)),
        (scipy.sparse.csr_matrix(DATA.x), pd.Series(DATA.y, dtype="float32")),
        (keras.ops.convert_to_tensor(DATA.x), [["ant", "bee", "cat"][label] for label in DATA.y]),
    ]
    for x, y in forms:
        keras.utils.set_random_seed(0)
        teacher = make_teacher()
        fit(teacher, x, y)
        assert_same_weights(teacher, trained)
        assert teacher.evaluate(x, y, verbose=0) == pytest.approx(trained.evaluate(DATA.x, DATA.y, verbose=0))
    assert teacher.class_names == ["ant", "bee", "cat"]
    assert set(teacher.label_report()["predicted_label"]) == {"ant", "bee", "cat"}


@pytest.mark.parametrize("pack", [lambda a, b: {"left": a, "right": b}, lambda a, b: [a, b], lambda a, b: (a, b)])
def test_several_inputs(pack):
    left, right = keras.Input((5,), name="left"), keras.Input((3,), name="right")
    features = keras.layers.Dense(32, activation="relu")(keras.layers.Concatenate()([left, right]))
    teacher, x = make_teacher(model=keras.Model(pack(left, right), features)), pack(DATA.x[:, :5], DATA.x[:, 5:])
    fit(teacher, x, DATA.y, validation_split=0.2)
    assert f1(flagged(teacher), DATA.wrong[:480]) > 0.95
    assert accuracy(teacher.classifier(), x, DATA.truth) > 0.97


def test_class_names_may_be_other_numbers():
    teacher = make_teacher(None, class_names=[10, 1, 2])
    fit(teacher, DATA.x, np.array([10, 1, 2])[DATA.y])
    assert accuracy(teacher, DATA.x, DATA.truth) > 0.97
    assert set(teacher.label_report()["given_label"]) == {10, 1, 2}


def test_validation_split_takes_the_last_rows_at_the_asked_frequency():
    teacher = make_teacher()
    history = fit(teacher, DATA.x, DATA.y, epochs=4, validation_split=0.25, validation_freq=2).history
    assert sorted(teacher.label_report()["id"]) == list(range(450)) and len(history["val_loss"]) == 2
    expected = teacher.evaluate(DATA.x[450:], DATA.y[450:], verbose=0)
    assert [history["val_loss"][-1], history["val_accuracy"][-1]] == pytest.approx(expected)


def test_class_weight_is_a_sample_weight_by_label():
    teachers = []
    for weights in ({"class_weight": {2: 0.0}}, {"sample_weight": DATA.y != 2}):
        keras.utils.set_random_seed(0)
        teachers.append(make_teacher())
        fit(teachers[-1], DATA.x, DATA.y, epochs=3, **weights)
    assert_same_weights(*teachers)
    assert (teachers[0].predict(DATA.x, verbose=0).argmax(1) != 2).all()


@pytest.mark.core
def test_initial_epoch_goes_on_exactly():
    teachers = []
    for stops in ([6], [3, 6]):
        keras.utils.set_random_seed(0)
        teachers.append(make_teacher(warmup_epochs=2))
        for start, stop in zip([0, *stops], stops, strict=False):
            history = fit(teachers[-1], DATA.x, DATA.y, initial_epoch=start, epochs=stop)
    assert history.epoch == [3, 4, 5]
    assert_same_weights(*teachers)


def test_a_second_fit_goes_on_with_the_same_data_and_starts_over_with_other_data():
    teacher = make_teacher()
    fit(teacher, DATA.x, DATA.y)
    assert fit(teacher, DATA.x.copy(), DATA.y, epochs=1).history["trusted"][0] < 0.9
    swapped = DATA.x.copy()
    first, second = np.flatnonzero((DATA.y == 0) & DATA.wrong)[0], np.flatnonzero((DATA.y == 0) & ~DATA.wrong)[0]
    swapped[[first, second]] = swapped[[second, first]]
    assert fit(teacher, swapped, DATA.y, epochs=3).history["trusted"][0] == 1
    assert flagged(teacher)[second] and not flagged(teacher)[first]
    other = blobs(size=330, seed=3)
    fit(teacher, other.x, other.y, epochs=6)
    assert f1(flagged(teacher), other.wrong) > 0.95


def test_unfreezing_between_fits():
    teacher = make_teacher()
    teacher.backbone.trainable = False
    teacher.compile("adam")
    before = teacher.backbone.get_weights()[0]
    fit(teacher, DATA.x, DATA.y, epochs=2)
    np.testing.assert_array_equal(teacher.backbone.get_weights()[0], before)
    teacher.backbone.trainable = True
    teacher.compile("adam")
    fit(teacher, DATA.x, DATA.y, initial_epoch=2, epochs=4)
    assert np.abs(teacher.backbone.get_weights()[0] - before).max() > 1e-3


@pytest.mark.parametrize("preset", ["default", "semi", "paper"])
def test_trusted_labels_are_trained_on_and_never_flagged(preset):
    teacher, confirmed = make_teacher(preset=preset), DATA.wrong & (np.arange(600) < 100)
    fit(teacher, DATA.x, DATA.y, trusted=confirmed)
    assert teacher.selected[confirmed].all()
    report = teacher.label_report().sort_values("id")
    assert (report["label_quality"][confirmed] == 1).all()
    assert f1(flagged(teacher), DATA.wrong & ~confirmed) > 0.95


@pytest.mark.parametrize("compiling", [{"steps_per_execution": 4}, {"jit_compile": True}, {"run_eagerly": True}])
@pytest.mark.parametrize("preset", ["default", "paper"])
@pytest.mark.slow
def test_compile_options_do_not_change_the_result(compiling, preset):
    if keras.backend.backend() == "torch" and "jit_compile" in compiling:
        pytest.skip("torch.compile takes minutes")
    predictions = []
    for options in ({}, compiling):
        keras.utils.set_random_seed(0)
        teacher = make_teacher(preset=preset, compiling=options, optimizer=keras.optimizers.SGD(0.3))
        for dropout in teacher._network.hadamard_head.dropout_layers:
            dropout.rate = 0.0  # XLA draws other random numbers.
        fit(teacher, DATA.x[:300], DATA.y[:300], epochs=3, batch_size=64)
        predictions.append(teacher.predict(DATA.x, verbose=0))
    np.testing.assert_allclose(*predictions, atol=1e-3)


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
def test_mixed_precision_follows_the_backbone(policy):
    keras.config.set_dtype_policy(policy)
    model = keras.Sequential([backbone(), keras.layers.BatchNormalization()])
    keras.config.set_dtype_policy("float32")
    teacher = make_teacher(model=model)
    assert isinstance(teacher.optimizer, keras.optimizers.LossScaleOptimizer) == (policy == "mixed_float16")
    fit(teacher, DATA.x, DATA.y)
    assert f1(flagged(teacher), DATA.wrong) > 0.95 and teacher.predict(DATA.x, verbose=0).dtype == "float32"


@pytest.mark.parametrize("batch_size", [100, 77])  # Of 540 samples, 77 a batch leave one for the last.
@pytest.mark.core
def test_batchnorm_statistics_are_right_after_a_few_steps(batch_size):
    model = keras.Sequential([keras.Input((8,)), norm := keras.layers.BatchNormalization(), backbone()])
    teacher = make_teacher(model=model, warmup_epochs=2)  # Later they are those of the samples that still train.
    fit(teacher, DATA.x + 50, DATA.truth, epochs=2, batch_size=batch_size)
    np.testing.assert_allclose(norm.get_weights()[2], DATA.x.mean(0) + 50, atol=0.5)
    np.testing.assert_allclose(norm.get_weights()[3], DATA.x.var(0), rtol=0.3)
    assert accuracy(teacher, DATA.x + 50, DATA.truth) > 0.9


def test_one_hot_labels_reach_the_metrics_one_hot():
    teacher = make_teacher(compiling={"metrics": [keras.metrics.F1Score(average="macro", name="f1")]})
    truth = keras.utils.to_categorical(DATA.truth)
    history = fit(teacher, DATA.x, keras.utils.to_categorical(DATA.y), epochs=4, validation_data=(DATA.x, truth))
    assert history.history["val_f1"][-1] > 0.97


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": np.ones((600, 3))}, "multi-label"),
        ({"y": [[0, 1]] * 599 + [[2]]}, "multi-label"),
        ({"y": np.full((600, 3), 1 / 3)}, "soft"),
        ({"y": DATA.y + 1}, "from 0 to 2.*class_names"),
        ({"y": DATA.y - 1}, "from 0 to 2"),
        ({"y": DATA.y + 0.5}, "whole"),
        ({"y": np.where(np.arange(600) == 7, np.nan, DATA.y)}, "missing.*row 7"),
        ({"y": ["a", "b", float("nan")] * 200}, "missing.*row 2"),
        ({"y": ["a", "b", "c", "d"] * 150}, "4 classes"),
        ({"y": DATA.y * 0}, "two classes"),
        ({"y": DATA.y[:-1]}, "x has 600, y has 599"),
        ({"y": None}, "need labels"),
        ({"x": DATA.x[:0], "y": DATA.y[:0]}, "empty"),
        ({"x": np.where(np.arange(600)[:, None] == 9, np.inf, DATA.x)}, "Sample 9 has a NaN or infinite"),
        ({"validation_data": (DATA.x * np.nan, DATA.y)}, "NaN or infinite"),
        ({"validation_data": (DATA.x, DATA.y + 5)}, "from 0 to 2"),
        ({"sample_weight": -np.ones(600)}, "0 or more"),
        ({"sample_weight": np.ones(600), "class_weight": {0: 2}}, "not both"),
        ({"trusted": [3, 5]}, "one boolean for each"),
        ({"validation_split": 1.0}, "leaves none"),
        ({"batch_size": 0}, "1 or more"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_lost(trained, change, message):
    before = trained.label_report()
    with pytest.raises(ValueError, match=message):
        fit(trained, **{"x": DATA.x, "y": DATA.y, **change})
    pd.testing.assert_frame_equal(trained.label_report(), before)


def test_only_a_cross_entropy_may_be_named_as_the_loss():
    fit(make_teacher(compiling={"loss": "sparse_categorical_crossentropy"}), DATA.x, DATA.y, epochs=1)
    with pytest.raises(ValueError, match="its own loss"):
        fit(make_teacher(compiling={"loss": "mse"}), DATA.x, DATA.y)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"preset": "best"}, "preset"),
        ({"jump_step": 0}, "jump_step"),
        ({"jump_step": 1}, 'preset="paper"'),
        ({"initial_table": "random"}, 'preset="paper"'),
        ({"warmup_epochs": 0.15}, "whole number"),
        ({"temperature": 0}, "positive"),
        ({"code_length": 12}, "power of two"),
        ({"class_names": ["a", "a", "b"]}, "repeats"),
        ({"class_names": ["a", "b"]}, "2 names for 3"),
        ({"classes": 10**9}, "limit"),
        ({"augment": "wild"}, "view"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        make_teacher(**options)


@pytest.mark.core
def test_a_benchmark_tests_a_model_that_takes_several_steps_a_call():
    data, teacher = blobs(), make_teacher(compiling={"steps_per_execution": 4})
    fit(teacher, data.x, data.y, epochs=2)
    np.testing.assert_array_equal(predicted_classes(teacher, data.x), teacher.predict(data.x, verbose=0).argmax(1))


def test_a_step_that_fit_would_never_call_is_refused():
    class OwnTest(kj.JumpTeacher):
        def test_step(self, data):
            return {"mine": 1.0}

    class OwnLoss(kj.JumpTeacher):
        def compute_loss(self, *args, **kwargs):
            return 0.0

    own_test, own_loss = OwnTest(backbone(), 3), OwnLoss(backbone(), 3)
    own_test.compile("adam"), own_loss.compile("adam")
    for use in (lambda: own_test.evaluate(DATA.x, DATA.y), lambda: fit(own_test, DATA.x, DATA.y, validation_split=0.1)):
        with pytest.raises(TypeError, match=r"never call your `test_step`.*compute_metrics"):
            use()
    with pytest.raises(TypeError, match=r"never call your `compute_loss`.*add_loss"):
        fit(own_loss, DATA.x, DATA.y)


def test_train_step_refuses_rows_without_ids(trained):
    for model in (trained, kj.baselines.CrossEntropy(backbone(), 3)):
        with pytest.raises(TypeError, match="Use `fit`"):
            model.train_step((DATA.x, DATA.y))
