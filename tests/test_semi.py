"""`preset="semi"`: its arithmetic, heavy noise, and rows that have no label."""

import keras
import numpy as np
import pandas as pd
import pytest
from helpers import accuracy, backbone, blobs, f1, fit, flagged, make_teacher, spy_on_steps
from keras import ops

import keras_jump as kj
from keras_jump.data.labels import Classes
from keras_jump.data.record import UNLABELLED
from keras_jump.data.source import Batch
from keras_jump.selection.evidence import Evidence
from keras_jump.selection.noise_model import NoiseModel
from keras_jump.workflow.checking import labels as screening
from keras_jump.workflow.console import Console
from keras_jump.workflow.reading import opening
from keras_jump.workflow.reading.arrays import Array
from keras_jump.workflow.reading.samples import Samples


def semi(classes=3, **options):
    return make_teacher(classes, preset="semi", **options)


def test_what_a_label_leaves_goes_to_the_likeliest_class_if_that_is_sure():
    preset, labels = semi(2)._preset, np.array([1, UNLABELLED, UNLABELLED])
    preset.run.allocate(preset.blank_run() | {"selecting": np.float32(1)})
    seen = Evidence(np.array([[1, 0, 0], [0, 1, 1]]), np.log([[0.2, 0.1, 0.4], [0.8, 0.9, 0.6]], dtype="float32"), 2)
    explained = NoiseModel(np.array([0.5, 0.5]), 0).with_rates(0.6).explain(seen)
    shares, kept = preset.shares(seen, explained, np.ones((1, 3), int), labels), 0.2 * 0.4 / (0.2 * 0.4 + 0.3)
    np.testing.assert_allclose(list(shares.values()), [[kept, 0, 0], [(1 - kept) * 0.8, 0.9, 0], [0, 1, 1]], atol=1e-6)


def test_a_network_that_teaches_itself_does_not_take_back_the_noise_that_it_has_shown():
    rng, preset = np.random.default_rng(0), semi(2)._preset
    beliefs = rng.uniform(0.6, 0.7, 1000)  # Evenly sure, and wrong as often as that says.
    labels = (rng.random(1000) < 0.5).astype(int)
    beliefs = np.where(rng.random(1000) < beliefs, beliefs, 1 - beliefs)
    seen = Evidence(np.stack([labels, 1 - labels]), np.log([beliefs, 1 - beliefs], dtype="float32"), 2)
    preset.run.allocate(preset.blank_run() | {"noise_rates": np.float32([0.6, 0, 0])})
    assert not preset.estimate(seen, 1.0).for_report.rates.any()
    preset.run.put(selecting=1)
    totals = [noise.rates.sum() + noise.pairs.lost(2).mean() for noise in preset.estimate(seen, 1.0)]
    assert totals == pytest.approx([0.6, 0.6])


def test_a_mixed_row_teaches_both_samples_in_its_shares():
    preset, partners = semi(2)._preset, np.array([1, 0])
    preset.run.allocate(preset.blank_run() | {"mixup": np.float32(0.5)})
    preset.mixup.draw = lambda rows: (0.6, ops.convert_to_tensor(partners))
    stored = {name: np.stack([blank] * 2) for name, blank in preset.blank_row().items()}
    stored["given_share"] = np.float32([1, 0.5])
    batch = Batch(np.float32([[10], [20]]), np.int32([0, 1]), np.int32([0, 1]), *np.ones((2, 2), "float32"))
    lesson = preset.lesson(*keras.tree.map_structure(ops.convert_to_tensor, (batch, stored)))
    # The partner's share is the draw's 0.4, at half strength.
    np.testing.assert_allclose(ops.convert_to_numpy(lesson.x), [[12], [18]], rtol=1e-6)
    taught = sum(target.classes * target.weights[:, None] for target in lesson.targets(None))
    np.testing.assert_allclose(ops.convert_to_numpy(taught), [[0.8, 0.2 * 0.5], [0.2, 0.8 * 0.5]], rtol=1e-6)


def test_under_heavy_noise_every_sample_trains_and_the_wrong_labels_are_found():
    data, teacher = blobs(size=1500, classes=5, noise=0.75), semi(5)
    seen = spy_on_steps(teacher)
    history = fit(teacher, data.x, data.y, epochs=12, batch_size=100).history
    assert sorted(
        [*np.concatenate(seen["train_step"][-15:])[-1500 + len(held := teacher._preset.watched) :], *held]
    ) == list(range(1500))
    assert accuracy(teacher, data.x, data.truth) > 0.95 and f1(flagged(teacher), data.wrong) > 0.95
    assert history["trusted"][-1] == pytest.approx(1 - data.wrong.mean(), abs=0.05)
    assert teacher.noise_rate == pytest.approx(data.wrong.mean(), abs=0.04)
    rejected = ~teacher.selected
    assert (teacher.state.table.column("suggested") == data.truth)[rejected].mean() > 0.95


def test_a_small_set():
    data, teacher = blobs(size=150), semi()
    trusted = fit(teacher, data.x, data.y, epochs=14).history["trusted"]
    assert trusted[-1] == pytest.approx(1 - data.wrong.mean(), abs=0.02) and f1(flagged(teacher), data.wrong) > 0.95


@pytest.mark.core
def test_rows_with_no_label_are_trained_on_and_get_their_class():
    data, names, teacher = blobs(noise=0.2), np.array(["a", "b", "c"], object), semi(warmup_epochs=5)
    labelled, seen = np.arange(600) % 4 == 0, spy_on_steps(teacher)
    y = np.where(labelled, names[data.y], None)
    options = {"validation_split": 0.2, "class_weight": {"c": 2}, "trusted": ~labelled}
    assert fit(teacher, data.x, y, **options).history["val_accuracy"][-1] == pytest.approx(
        (data.y == data.truth)[480::4].mean()
    )
    labelled, truth = labelled[:480], data.truth[:480]
    assert labelled[np.concatenate(seen["train_step"][:20])].all()  # Warm-up has nothing to teach the others.
    assert sorted({*np.concatenate(seen["train_step"][-15:]), *teacher._preset.watched}) == list(range(480))
    assert (teacher.pred_probs().argmax(1) == truth).mean() > 0.98 and not teacher.selected[~labelled].any()
    assert (teacher.state.table.column("suggested") == truth)[~labelled].mean() > 0.98
    assert sorted(teacher.label_report()["id"]) == list(np.flatnonzero(labelled))
    assert f1(flagged(teacher), data.wrong[:480:4]) > 0.85
    with pytest.raises(ValueError, match="labels are missing"):
        teacher.evaluate(data.x, y)


def test_a_stream_may_have_rows_with_no_label():
    data, teacher = blobs(noise=0), semi(warmup_epochs=3)

    class Batches(keras.utils.PyDataset):
        num_batches = 12

        def __getitem__(self, index):
            rows = slice(50 * index, 50 * index + 50)
            return data.x[rows], data.y[rows] if index < 4 else np.full(50, -1)

    fit(teacher, Batches(), epochs=6)
    assert len(teacher.label_report()) == 200 and (teacher.pred_probs().argmax(1) == data.truth).mean() > 0.98


@pytest.mark.parametrize(
    ("y", "names"),
    [
        ([1, -1, 0], None),
        (np.array([1, np.nan, 0]), None),
        (pd.Series([1, pd.NA, 0], dtype="Int64"), None),
        (np.array([[1], [-1], [0]], "int8"), None),
        (np.array([[0, 1], [0, 0], [1, 0]]), None),
        (["b", None, "a"], None),
        (np.array([b"b", b"", b"a"]), None),
        (pd.Series(["b", np.nan, "a"], dtype="category"), None),
        ([1, None, -1], [-1, 1]),
    ],
)
def test_each_usual_mark_means_no_label(y, names):
    classes = Classes(2, names, unlabelled=True)
    labels, one_hot = classes.flatten(y)
    classes.learn_names(labels)
    assert list(classes.encode(labels, one_hot=one_hot)) == [1, UNLABELLED, 0]


@pytest.mark.parametrize(
    ("preset", "y", "options", "message"),
    [
        ("default", [0, 1, 2, -1], {}, 'preset="semi"'),
        ("paper", [0, 1, 2, None], {}, 'preset="semi"'),
        ("semi", [0, 1, -1, -1], {}, "-1 may be a class"),
        ("semi", [None] * 4, {}, "No training sample has a label"),
        ("semi", [0, 1, 2, -1], {"validation_split": 0.25}, "none of them has a label"),
    ],
)
def test_missing_labels_that_cannot_be_used_are_refused(preset, y, options, message):
    with pytest.raises(ValueError, match=message):
        fit(make_teacher(preset=preset), np.zeros((4, 8)), y, **options)


def test_the_marks_for_no_label_in_files():
    def read(*labels, semi=True):
        samples = Samples.numbered(Array(np.zeros(len(labels))), labels)
        return list(screening.admitted(samples, Console(False), unlabelled_too=semi).labels)

    assert read("cat", "Unlabeled", "dog") == ["cat", "", "dog"]
    assert read(0, 1, 2, -1) == ["0", "1", "2", ""] and read(-1, 1) == ["-1", "1"]
    assert read("0.0", "1.0", "2.0", "-1.0")[-1] == ""
    assert read(-1, "unlabelled", 0, "", 1, semi=False) == ["-1", "0", "1"]
    with pytest.raises(ValueError, match="-1 may be a class"):
        read(-1, 0, 1)


@pytest.mark.parametrize("y", [[1, np.nan, 0], [1, -1, 0], [[0, 1], [0, 0], [1, 0]]])
def test_an_npz_keeps_its_class_names_beside_missing_labels(tmp_path, y):
    np.savez(tmp_path / "d.npz", x=np.zeros((3, 2)), y=y, class_names=["a", "b"])
    assert list(opening.read_labelled(tmp_path / "d.npz", None, [])[0].labels) == ["b", "", "a"]


def test_only_inputs_that_can_be_averaged_are_mixed():
    floats = np.zeros((2, 8), "float32")
    tokens = keras.Sequential([keras.Input((8,)), keras.layers.Embedding(9, 4)])
    assert semi()._network.takes_blends(floats) and semi()._network.takes_blends(floats.astype("uint8"))
    assert not semi()._network.takes_blends(floats.astype("int32")) and not semi(model=tokens)._network.takes_blends(
        floats
    )


def test_weights_of_another_preset_are_refused(tmp_path):
    teacher = make_teacher()
    teacher.state.table.reset(4, teacher._preset.blank_row())
    teacher.state.run.allocate(teacher._preset.blank_run())
    teacher.save_weights(tmp_path / "default.weights.h5")
    with pytest.raises(ValueError, match="another preset"):
        kj.JumpTeacher(backbone(), 3, preset="semi", head_width=16).load_weights(tmp_path / "default.weights.h5")
