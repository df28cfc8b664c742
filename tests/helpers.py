"""Small data sets and models that the tests share."""

import subprocess
import sys
from typing import NamedTuple

import keras
import numpy as np
import pytest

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
    seen, run = {"train_step": [], "score_step": []}, teacher.steps.run

    def recording(name, requests, anonymous=False):
        if name in seen and not anonymous:
            seen[name] += [request.rows.ids[request.index] for request in requests]
        return run(name, requests, anonymous=anonymous)

    teacher.steps.run = recording
    return seen
