"""`tf.data` and `PyDataset`: a verdict never lands on the wrong sample."""

import dataclasses

import keras
import numpy as np
import pytest
from helpers import accuracy, blobs, f1, fit, flagged, make_teacher, spy_on_steps
from PIL import Image

import keras_jump as kj

DATA = blobs()


class Batches(keras.utils.PyDataset):
    def __init__(self, data=DATA, *, reorder=None, ids=None, jitter=0.0, **kwargs):
        super().__init__(**kwargs)
        self.data, self.reorder, self.ids, self.jitter = data, reorder, ids, jitter
        self.order, self.rng = np.arange(len(data.y)), np.random.default_rng(0)

    def __len__(self):
        return -(-len(self.order) // 32)

    def __getitem__(self, index):
        rows = self.order[32 * index : 32 * index + 32]
        x, y = self.data.x[rows] + self.jitter * self.rng.normal(size=(len(rows), 8)), self.data.y[rows]
        return x, {"label": y, "id": self.ids(rows)} if self.ids else y

    def on_epoch_end(self):
        if self.reorder == "all":
            self.rng.shuffle(self.order)
        elif self.reorder == "within classes":
            for label in range(3):
                self.order[self.data.y == label] = self.rng.permutation(self.order[self.data.y == label])


@pytest.mark.parametrize("options", [{}, {"workers": 2}, {"jitter": 0.1}, {"reorder": "all", "ids": lambda rows: rows}])
def test_py_dataset(options):
    teacher = make_teacher()
    seen = spy_on_steps(teacher)
    history = fit(teacher, Batches(**options), validation_data=Batches(DATA._replace(y=DATA.truth))).history
    assert f1(flagged(teacher), DATA.wrong) > 0.95 and history["val_accuracy"][-1] > 0.97
    assert sum(map(len, seen["train_step"])) < 0.8 * 6000
    assert fit(teacher, Batches(**options), epochs=1).history["trusted"][0] < 0.9


def test_a_small_stream_is_judged_from_a_copy_with_the_same_result(monkeypatch):
    reads, read, qualities = [], Batches.__getitem__, []
    monkeypatch.setattr(Batches, "__getitem__", lambda self, index: reads.append(index) or read(self, index))
    for room, passes in ((1 << 20, 1 + 3), (0, 1 + 3 + 3)):
        monkeypatch.setattr("keras_jump.data.streams.COPIED_BYTES", room)
        keras.utils.set_random_seed(0)
        reads.clear()
        fit(teacher := make_teacher(), Batches(), epochs=3, shuffle=False)
        assert reads.count(10) == passes
        qualities.append(teacher.label_report().sort_values("id")["label_quality"])
    np.testing.assert_allclose(*qualities, atol=0.01)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reorder": "all"}, "two different labels.*PyDataset that reorders"),
        ({"reorder": "all", "jitter": 0.1}, "two different labels"),
        ({"reorder": "within classes"}, "under other ids"),
        ({"ids": lambda rows: rows % 32}, "two different labels"),
        ({"ids": lambda rows: rows - 1}, "-1 is out of range"),
        ({"ids": lambda rows: rows * 10**9}, "Number the samples from 0"),
        ({"ids": lambda rows: rows / 2}, "integers"),
    ],
)
def test_bad_ids_stop_the_fit(options, message):
    with pytest.raises(ValueError, match=message):
        fit(make_teacher(), Batches(**options))


@pytest.fixture
def rows(tf):
    return tf.data.Dataset.from_tensor_slices((DATA.x, DATA.y))


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_tf_data_with_augmentation_and_a_dropped_remainder(tf, rows, preset):
    dataset = kj.with_ids(rows).shuffle(600).map(lambda x, y: (x + tf.random.normal([8], stddev=0.1), y))
    teacher = make_teacher(preset=preset)
    fit(teacher, dataset.batch(64, drop_remainder=True), epochs=15, validation_data=rows.batch(100))
    assert f1(flagged(teacher), DATA.wrong) > 0.95
    assert accuracy(teacher, kj.with_ids(rows).batch(64), DATA.truth) > 0.97


@pytest.mark.parametrize("steps", [7, 19, 30])
@pytest.mark.slow
def test_steps_per_epoch_on_a_repeating_stream(rows, steps):
    teacher = make_teacher()
    fit(teacher, kj.with_ids(rows).repeat().shuffle(300).batch(32), epochs=200 // steps, steps_per_epoch=steps)
    assert int(teacher.optimizer.iterations.numpy()) == 200 // steps * steps
    assert f1(flagged(teacher), DATA.wrong) > 0.95


def test_unknown_length_string_labels_and_class_weights(tf):
    names = np.array(["b", "a", "ü"])
    rows = tf.data.Dataset.from_tensor_slices((DATA.x, names[DATA.y])).filter(lambda x, y: True)
    teacher = make_teacher()
    fit(teacher, kj.with_ids(rows).shuffle(600).batch(32), class_weight={"ü": 1.5})
    assert teacher.class_names == ["a", "b", "ü"]
    assert (teacher.label_report().sort_values("id")["predicted_label"] == names[DATA.truth]).mean() > 0.97


def test_a_last_batch_of_one_sample_leaves_batchnorm_the_variance_of_all(tf):
    norm = keras.layers.BatchNormalization()
    teacher = make_teacher(model=keras.Sequential([keras.Input((8,)), norm, keras.layers.Dense(16)]), warmup_epochs=2)
    fit(teacher, kj.with_ids(tf.data.Dataset.from_tensor_slices((DATA.x, DATA.truth))).batch(77), epochs=2)
    assert np.count_nonzero(~teacher.held_out) % 77 == 1
    np.testing.assert_allclose(norm.get_weights()[3], DATA.x.var(0), rtol=0.3)


def test_batches_padded_to_different_lengths(tf):
    lengths = np.random.default_rng(0).integers(2, 9, 600)
    tokens = tf.ragged.constant([[1 + label] * n for label, n in zip(DATA.truth, lengths, strict=True)])
    rows = tf.data.Dataset.from_tensor_slices((tokens, DATA.y)).map(lambda x, y: (x, y))
    model = keras.Sequential([keras.Input((None,), dtype="int32"), keras.layers.Embedding(4, 8, mask_zero=True)])
    teacher = make_teacher(model=model)
    fit(teacher, kj.with_ids(rows).shuffle(600).padded_batch(8), epochs=4)
    assert f1(flagged(teacher), DATA.wrong) > 0.97


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda rows: rows.batch(32), "no sample ids.*with_ids"),
        (lambda rows: kj.with_ids(rows.shuffle(600)).batch(32), "Nothing before `with_ids` may shuffle"),
        (lambda rows: kj.with_ids(rows.batch(32)), "in batches already"),
        (lambda rows: kj.with_ids(rows), "in batches"),
        (lambda rows: kj.with_ids(rows.repeat()), "before `repeat`"),
        (lambda rows: kj.with_ids(rows).repeat().batch(32), "steps_per_epoch"),
        (lambda rows: kj.with_ids(rows.take(0)).batch(32), "empty"),
    ],
)
def test_misused_tf_data_is_stopped_with_the_fix(rows, make, message):
    with pytest.raises(ValueError, match=message):
        fit(make_teacher(), make(rows))


def test_image_folders_are_reported_by_file(tf, tmp_path):
    data, folders = blobs(size=150, noise=0.2), ["dark", "grey é", "light"]
    paths = np.array([f"{folders[label]}/{row}.png" for row, label in enumerate(data.y)])
    for path, truth in zip(paths, data.truth, strict=True):
        (tmp_path / path).parent.mkdir(exist_ok=True)
        Image.new("RGB", (5, 7), tuple(200 * (np.arange(3) == truth))).save(tmp_path / path)
    options = {"image_size": 4, "batch_size": 16, "validation_split": 0.2, "subset": "both", "seed": 1}
    training, validation = kj.image_dataset_from_directory(tmp_path, **options)
    stock, _ = keras.utils.image_dataset_from_directory(tmp_path, **options)
    assert training.file_paths == sorted(stock.file_paths)

    teacher = make_teacher(model=keras.Sequential([keras.layers.Rescaling(1 / 64), keras.layers.Conv2D(8, 1)]))
    fit(teacher, training.prefetch(1), epochs=25, validation_data=validation)
    assert teacher.class_names == folders
    reports = [teacher.label_report(), teacher.label_report(validation)]
    assert {path for r in reports for path in r["id"][r["is_label_issue"]]} == set(paths[data.wrong])
    assert teacher.predict(validation, verbose=0).shape == (30, 3)

    # With nothing added to the data set, the same run goes on, and decodes only the files that it uses.
    decoded, files = [], training.listing.files
    counting = dataclasses.replace(files, decode=lambda path: decoded.append(path) or files.decode(path))
    training.listing = dataclasses.replace(training.listing, files=counting)
    seen, before = spy_on_steps(teacher), teacher._steps.rows_run.total()

    def rows_run():
        return teacher._steps.rows_run.total() - before

    fit(teacher, training, epochs=2)
    assert teacher.state.run.get("epochs_done") == 27 and teacher.label_report()["id"].isin(paths).all()
    assert 0 < sum(map(len, seen["train_step"])) < 200 and len(decoded) <= 64 + rows_run()
    np.testing.assert_array_equal(
        files[:1][0],
        next(
            iter(
                keras.utils.image_dataset_from_directory(tmp_path, image_size=4, shuffle=False, batch_size=None).skip(
                    sorted(paths).index(files.names[0])
                )
            )
        )[0],
    )


@pytest.mark.parametrize("one_hot", [False, True])
@pytest.mark.parametrize(("size", "even"), [(1, False), (8, False), (8, True)])
def test_with_ids_knows_batches_from_samples(tf, one_hot, size, even):
    labels = np.eye(8)[np.arange(16) % 8] if one_hot else np.arange(16) % 8
    samples = tf.data.Dataset.from_tensor_slices((np.ones((16, 8)), labels))
    with pytest.raises(ValueError, match=r"in batches already.*unbatch"):
        kj.with_ids(samples.batch(size, drop_remainder=even))
    assert [int(y["id"]) for _, y in kj.with_ids(samples.batch(size).unbatch())] == list(range(16))
