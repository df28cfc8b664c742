"""`model.keras` gives the answers of `predict`, however it is served. CI runs this on both ends of Keras's range."""

import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
from helpers import blobs, picture_folder, run_python, table_file, tensorflow_only
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import keras_jump as kj
from keras_jump.workflow import training
from keras_jump.workflow.features import pretrained
from keras_jump.workflow.features.resizing import resized

pytestmark = tensorflow_only
SIDES = st.integers(1, 40)


@given(SIDES, SIDES, SIDES, SIDES, st.booleans())
def test_resizing_is_pillows(height, width, new_height, new_width, rounded):
    image = np.random.default_rng(0).uniform(0, 255, (height, width)).astype("uint8" if rounded else "float32")
    expected = Image.fromarray(image).resize((new_width, new_height), Image.Resampling.BILINEAR)
    ours = resized(image[None, :, :, None].astype("float32"), new_height, new_width, rounded=rounded)
    errors = np.abs(ours[0, :, :, 0] - np.asarray(expected, "float32"))
    assert errors.max() < 0.01 + rounded and np.median(errors) < 0.01  # A half may be rounded either way.


def served(model, x, folder, tf):
    """The probabilities from a direct call, a SavedModel and, for images, TFLite with its built-in operations."""
    inputs = keras.tree.map_structure(tf.constant, x)
    model.export(folder / "saved", verbose=False)
    exported = tf.saved_model.load(folder / "saved")
    answers = [model(inputs), exported.serve(inputs)]
    if np.ndim(x) == 4:
        converter = tf.lite.TFLiteConverter.from_saved_model(str(folder / "saved"))
        run = tf.lite.Interpreter(model_content=converter.convert()).get_signature_runner()
        answers += run(**dict.fromkeys(run.get_input_details(), x)).values()
    return np.array(answers)


def assert_served_as_predicted(run, data, x, tf, model="model.keras"):
    predictions = kj.predict(run, data, verbose=False)
    names = json.loads((run / "run.json").read_text())["result"]["class_names"]
    answers = served(keras.saving.load_model(run / model), x, run.parent, tf)
    np.testing.assert_allclose(answers, answers[[0] * len(answers)], atol=1e-4)
    chosen = pd.Index(names).get_indexer(predictions["predicted_label"])
    np.testing.assert_allclose(answers[0][np.arange(len(chosen)), chosen], predictions["confidence"], atol=2e-3)
    assert predictions["confidence"].min() < 0.95  # Certainty would hide a difference.


def large_photos(folder):
    """Between the colours of two classes, in a grain so fine that only antialiasing averages it."""
    share = np.linspace(0.3, 0.7, 6)[:, None, None, None]
    red = np.random.default_rng(0).random((6, 300, 410, 1)) < share
    photos = np.where(red, (200, 40, 40), (40, 200, 40)).astype("uint8")
    folder.mkdir()
    paths = [folder / f"{number}.{kind}" for number, kind in enumerate(["png", "jpg"] * 3)]
    for path, photo in zip(paths, photos, strict=True):
        Image.fromarray(photo).save(path)
    return folder, np.stack([np.asarray(Image.open(path), "float32") for path in paths])


@pytest.fixture
def trained_answers(monkeypatch):
    """For a run that trains on pixels, some of them, and what the teacher itself predicts for them."""
    answers, fit = [], training.fit

    def recording(plan, data, options, console, callbacks):
        teacher = (fitted := fit(plan, data, options, console, callbacks)).teacher
        if len(teacher.backbone.input_shape) == 4:
            pixels = plan.features(data.samples, console)[:4]
            answers.extend([plan.inputs.of(data.samples)[:4], teacher.predict(pixels, verbose=0)])
        return fitted

    monkeypatch.setattr(training, "fit", recording)
    return answers


def check_image_run(folder, tf, trained_answers, **options):
    picture_folder(folder / "data", size=90, noise=0.2)
    kj.train(folder / "data", folder / "run", verbose=False, **options)
    assert_served_as_predicted(folder / "run", *large_photos(folder / "new"), tf)
    if trained_answers:
        pixels, expected = trained_answers
        np.testing.assert_allclose(keras.saving.load_model(folder / "run/model.keras")(pixels), expected, atol=1e-4)


@pytest.mark.parametrize(
    "options", [{"backbone": "small-cnn"}, {"image_size": 24}, {"image_size": 12, "fine_tune": True}], ids=str
)
def test_image_runs(tmp_path, tf, small_pretrained, trained_answers, options):
    check_image_run(tmp_path, tf, trained_answers, epochs=3, **options)


@pytest.mark.hub
@pytest.mark.parametrize(
    "options",
    [
        {"backbone": "hf://timm/resnet18.a1_in1k", "image_size": 32},
        pytest.param({"image_size": 28}, marks=pytest.mark.slow),
        pytest.param({"image_size": 14, "fine_tune": True, "epochs": 2}, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_keras_hub_runs(tmp_path, tf, trained_answers, options):
    pytest.importorskip("keras_hub")
    check_image_run(tmp_path, tf, trained_answers, **options)
    assert options.get("backbone", pretrained.DINO) in (tmp_path / "run/run.json").read_text()
    run_python("-m", "keras_jump_cli", "predict", tmp_path / "run", tmp_path / "data", "--out", tmp_path / "p.csv")
    truth = picture_folder(tmp_path / "again", size=90, noise=0.2)
    predictions = pd.read_csv(tmp_path / "p.csv", dtype=str)
    assert (predictions["predicted_label"] == predictions["id"].map(truth)).mean() > 0.9


def test_a_table_of_numbers_categories_and_text(tmp_path, tf):
    table = table_file(tmp_path / "data.csv", size=120)[0].assign(text=lambda rows: "It is all " + rows["colour"] + "!")
    table.to_csv(tmp_path / "data.csv", index=False)
    kj.train(tmp_path / "data.csv", tmp_path / "run", epochs=2, verbose=False)
    x = {name: table[name].to_numpy("float32") for name in ("size", "x1", "x2", "x3", "x4")}
    x |= {name: table[name].to_numpy(object) for name in ("colour", "text")}
    assert_served_as_predicted(tmp_path / "run", tmp_path / "data.csv", x, tf)


@pytest.mark.parametrize("shape", [(8,), (8, 8, 1)])
def test_arrays_of_floats(tmp_path, tf, shape):
    data = blobs(size=60)
    x = np.resize(data.x.T, (*shape[::-1], 60)).T.copy()
    np.savez(tmp_path / "data.npz", x=x, y=data.y)
    kj.train(tmp_path / "data.npz", tmp_path / "run", backbone="mlp", epochs=1, verbose=False)
    assert_served_as_predicted(tmp_path / "run", tmp_path / "data.npz", x, tf)


@pytest.mark.parametrize("name", ["run-v1-images", "run-v2-images"])
def test_stored_image_runs(tmp_path, tf, name):
    """Both were written with Keras 3.15."""
    run = shutil.copytree(Path(__file__).with_name("saved") / name, tmp_path / "run")
    truth = picture_folder(tmp_path / "data", size=60)
    predictions = kj.predict(run, tmp_path / "data", verbose=False)
    assert (predictions["predicted_label"] == predictions["id"].map(truth)).all()
    kj.load_model(run).save(run / "repaired.keras")
    assert_served_as_predicted(run, *large_photos(tmp_path / "new"), tf, "repaired.keras")
