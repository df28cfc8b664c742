"""Small data sets and models that the tests share."""

import subprocess
import sys
from typing import NamedTuple

import keras
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import keras_jump as kj

tensorflow_only = pytest.mark.skipif(keras.backend.backend() != "tensorflow", reason="needs the TensorFlow backend")


class Data(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    truth: np.ndarray

    @property
    def wrong(self):
        return self.y != self.truth


def blobs(size=600, classes=3, noise=0.3, seed=0, sizes=None):
    """Well separated clusters in 8 dimensions, with symmetric label noise."""
    rng = np.random.default_rng(seed)
    truth = rng.permutation(np.arange(size) % classes if sizes is None else np.repeat(range(len(sizes)), sizes))
    centres = np.random.default_rng(99).normal(size=(truth.max() + 1, 8)) * 2
    x = (centres[truth] + rng.normal(size=(len(truth), 8)) * 0.6).astype("float32")
    return Data(x, kj.noise.symmetric(truth, noise, seed=seed), truth)


def table_file(path, size=600):
    """Writes a table with planted errors, as a German spreadsheet would. Returns it and its true labels."""
    data, names = blobs(size), np.array(["=1+1", "<b>x</b>", "007"], object)
    rng = np.random.default_rng(0)
    colours = np.where(rng.random(size) < 0.7, np.array(["red", "grün", "Blue"])[data.truth], "grey")
    table = pd.DataFrame({"id": range(size), "size": data.x[:, 0] * 1000, "colour": colours, "label": names[data.y]})
    table = table.assign(**{f"x{place}": data.x[:, place] for place in (1, 2, 3, 4)})
    table.loc[3:20:4, "x1"], table.loc[[5, 50], "label"] = np.nan, ""
    path.write_text("A title\n\n" + table.to_csv(sep=";", decimal=",", index=False), "utf-8-sig", newline="\r\n")
    return table, names[data.truth]


def picture_folder(root, size=300, noise=0.3, mode="RGB"):
    """Class folders of noisy squares in three colours, some misfiled. Returns each file's true class."""
    rng, names, truth = np.random.default_rng(0), ["1", "2", "10"], np.arange(size) % 3
    colours, true_class = np.array([(200, 40, 40), (40, 200, 40), (20, 20, 120)]), {}
    for number, label in enumerate(kj.noise.symmetric(truth, noise, seed=0)):
        (root / names[label]).mkdir(parents=True, exist_ok=True)
        pixels = (colours[truth[number]] + rng.integers(-20, 20, (16, 16, 3))).astype("uint8")
        Image.fromarray(pixels).convert(mode).save(root / (name := f"{names[label]}/{number + 1}.png"))
        true_class[name] = names[truth[number]]
    return true_class


def backbone(width=32):
    return keras.Sequential([keras.Input((8,)), keras.layers.Dense(width, activation="relu")])


def make_teacher(classes=3, *, model=None, optimizer=None, compiling=None, **options):
    teacher = kj.JumpTeacher(model or backbone(), classes, **{"head_width": 16, "seed": 0, **options})
    teacher.compile(optimizer or keras.optimizers.Adam(0.01), **{"metrics": ["accuracy"], **(compiling or {})})
    return teacher


def fit(teacher, *data, **options):
    return teacher.fit(*data, **{"epochs": 10, "verbose": 0, **options})


def flagged(teacher):
    return teacher.label_report().sort_values("id")["is_label_issue"].to_numpy()


def f1(found, wrong):
    return 2 * (found & wrong).sum() / (found.sum() + wrong.sum())


def accuracy(model, x, y):
    return (model.predict(x, verbose=0).argmax(1) == y).mean()


def assert_same_weights(first, second):
    for one, other in zip(first.get_weights(), second.get_weights(), strict=True):
        np.testing.assert_array_equal(one, other)


def run_python(*arguments, **options):
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


def spy_on_steps(teacher):
    """Records the ids in each batch, by step name."""
    seen, run = {"train_step": [], "score_step": []}, teacher._steps.run

    def recording(name, requests, **options):
        if name in seen:
            seen[name] += [request.rows.ids[request.index] for request in requests]
        return run(name, requests, **options)

    teacher._steps.run = recording
    return seen
