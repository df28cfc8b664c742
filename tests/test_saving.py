import json
import zipfile
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
from helpers import assert_same_weights, blobs, fit, flagged, make_teacher, run_python, tensorflow_only

import keras_jump as kj

DATA = blobs()
NAMES = np.array(["ant", "bée", "cat"])


def unshaped(**options):
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Dense(16), keras.layers.BatchNormalization(), keras.layers.Dropout(0.1, seed=1)]
    return make_teacher(model=keras.Sequential(layers), warmup_epochs=2, **options)


@pytest.mark.parametrize(
    "preset", ["default", *(pytest.param(name, marks=pytest.mark.slow) for name in ("semi", "paper"))]
)
def test_a_saved_teacher_trains_on_in_a_new_process_as_if_never_stopped(tmp_path, preset):
    teacher = unshaped(preset=preset)
    fit(teacher, DATA.x, NAMES[DATA.y], epochs=3)
    teacher.save(tmp_path / "teacher.keras")
    np.savez(tmp_path / "data.npz", x=DATA.x, y=NAMES[DATA.y])
    program = """
import keras, keras_jump, numpy
teacher = keras.saving.load_model("teacher.keras")
teacher.fit(**numpy.load("data.npz"), initial_epoch=3, epochs=5)
teacher.save("later.keras")
"""
    run_python("-c", program, cwd=tmp_path)
    fit(teacher, DATA.x, NAMES[DATA.y], initial_epoch=3, epochs=5)
    later = keras.saving.load_model(tmp_path / "later.keras")
    assert_same_weights(later, teacher)
    pd.testing.assert_frame_equal(later.label_report(), teacher.label_report())


def test_weights_files_hold_the_table_and_class_names(tmp_path):
    teacher = unshaped()
    fit(teacher, DATA.x, NAMES[DATA.y], epochs=3)
    teacher.save_weights(tmp_path / "teacher.weights.h5")
    fresh = unshaped()
    fresh.build((None, 8))
    fresh.optimizer.build(fresh.trainable_variables)
    fresh.load_weights(tmp_path / "teacher.weights.h5")
    assert fresh.class_names == list(NAMES) and fresh.noise_rate == teacher.noise_rate
    for model in (teacher, fresh):
        fit(model, DATA.x, NAMES[DATA.y], initial_epoch=3, epochs=4)
    assert_same_weights(fresh, teacher)


def test_a_teacher_saves_before_it_is_trained(tmp_path):
    teacher = make_teacher(augment=keras.layers.GaussianNoise(0.1))
    teacher.save(tmp_path / "teacher.keras")
    loaded = keras.saving.load_model(tmp_path / "teacher.keras")
    assert_same_weights(loaded, teacher)
    assert fit(loaded, DATA.x, DATA.y, epochs=5).history["trusted"][-1] < 0.9


def test_settings_are_stored_resolved_and_newer_versions_are_refused(tmp_path):
    make_teacher(preset="paper", head_width=None).save(tmp_path / "teacher.keras")
    with zipfile.ZipFile(tmp_path / "teacher.keras") as archive:
        config = json.loads(archive.read("config.json"))["config"]
    assert "preset" not in config and config["format_version"] == 5
    assert config["settings"].items() >= {"code_length": 32, "head_width": 512, "threshold": 0.001}.items()
    with pytest.raises(ValueError, match="Upgrade keras_jump"):
        kj.JumpTeacher.from_config({**config, "format_version": 6})


def test_the_classifier_loads_without_keras_jump(tmp_path):
    teacher = unshaped()
    fit(teacher, DATA.x, DATA.y, epochs=3)
    teacher.classifier().save(tmp_path / "model.keras")
    np.save(tmp_path / "x.npy", DATA.x)
    program = """
import sys; sys.modules["keras_jump"] = None
import keras, numpy
numpy.save("p.npy", keras.saving.load_model("model.keras").predict(numpy.load("x.npy")))
"""
    run_python("-c", program, cwd=tmp_path)
    np.testing.assert_allclose(np.load(tmp_path / "p.npy"), teacher.predict(DATA.x, verbose=0), atol=1e-5)


@tensorflow_only
def test_the_classifier_exports_as_a_saved_model(tf, tmp_path):
    teacher = unshaped()
    fit(teacher, DATA.x, DATA.y, epochs=3)
    teacher.classifier().export(tmp_path, verbose=False)
    served = tf.saved_model.load(str(tmp_path))
    np.testing.assert_allclose(served.serve(DATA.x), teacher.predict(DATA.x, verbose=0), atol=1e-5)


@pytest.mark.parametrize(
    ("version", "preset"),
    [
        (1, "default"),
        (1, "paper"),
        (2, "default"),
        (2, "semi"),
        (3, "default"),
        (3, "semi"),
        (4, "default"),
        (5, "default"),
    ],
)
@pytest.mark.core
def test_each_format_version_opens_whole_and_trains_on(version, preset):
    folder = Path(__file__).with_name("saved")
    teacher = keras.saving.load_model(folder / f"v{version}-{preset}.keras")
    expected = np.load(folder / f"v{version}.npz")
    y = expected.get(f"{preset}_y", expected["y"])
    np.testing.assert_allclose(
        teacher.predict(expected["x"], verbose=0), expected[f"{preset}_probabilities"], atol=1e-5
    )
    np.testing.assert_array_equal(teacher.selected, expected[f"{preset}_trusted"])
    np.testing.assert_array_equal(teacher.state.table.column("belief"), expected[f"{preset}_belief"])
    assert list(teacher.label_report().sort_values("id")["given_label"]) == [label for label in y if label]
    if version > 2:  # From then on a file holds its report.
        np.testing.assert_array_equal(
            teacher.label_report().sort_values("id")["label_quality"], expected[f"{preset}_quality"]
        )
    else:
        assert (flagged(teacher) == ~teacher.selected[y != ""]).mean() > 0.9
    assert teacher.optimizer.iterations.numpy() > 24
    assert fit(teacher, expected["x"], y, initial_epoch=12, epochs=13).history["trusted"][0] < 1
