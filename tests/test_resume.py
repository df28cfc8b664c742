"""A run that is stopped in any way goes on to the same end."""

import errno
import signal
import subprocess
import sys
import time
import types
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
from helpers import assert_same_weights, blobs, fit, make_teacher, run_python

import keras_jump as kj

DATA = blobs()


def run(*callbacks, data=DATA, epochs=8):
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Dense(16), keras.layers.BatchNormalization(), keras.layers.Dropout(0.1, seed=1)]
    teacher = make_teacher(model=keras.Sequential(layers))
    fit(teacher, data.x, data.y, epochs=epochs, callbacks=list(callbacks))
    return teacher


@pytest.fixture(scope="module")
def uninterrupted():
    return run()


class Interrupt(keras.callbacks.Callback):
    def __init__(self, steps):
        super().__init__()
        self.steps = steps

    def on_train_batch_begin(self, batch, logs=None):
        self.steps -= 1
        if not self.steps:
            raise KeyboardInterrupt


@pytest.mark.parametrize("keeper", [kj.callbacks.Resume, keras.callbacks.BackupAndRestore])
@pytest.mark.slow
def test_ctrl_c(tmp_path, uninterrupted, keeper):
    for steps in (25, 40):  # Just after warm-up, and well into selection.
        with pytest.raises(KeyboardInterrupt):
            run(keeper(tmp_path / "run"), Interrupt(steps))
    resumed = run(keeper(tmp_path / "run"))
    if keeper is kj.callbacks.Resume:
        assert resumed.history.history == uninterrupted.history.history and resumed._steps.rows_run["train_step"] < 3000
    assert_same_weights(resumed, uninterrupted)
    pd.testing.assert_frame_equal(resumed.label_report(), uninterrupted.label_report())
    assert fit(resumed, DATA.x, DATA.y, epochs=1).epoch == [0]


def test_a_full_disk_leaves_the_last_checkpoint(tmp_path, uninterrupted, monkeypatch):
    save = kj.JumpTeacher.save_weights

    def fill_up(self, path):
        save(self, path)
        if self.state.run.get("epochs_done") == 4:
            path.write_bytes(path.read_bytes()[:1000])
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(kj.JumpTeacher, "save_weights", fill_up)
        run(kj.callbacks.Resume(tmp_path))
    with monkeypatch.context() as patch, pytest.raises(OSError, match="Free some"):
        patch.setattr("shutil.disk_usage", lambda _: types.SimpleNamespace(free=50_000))
        run(kj.callbacks.Resume(tmp_path))
    assert [path.name for path in tmp_path.iterdir()] == ["latest.weights.h5"]
    assert_same_weights(run(kj.callbacks.Resume(tmp_path)), uninterrupted)


@pytest.mark.slow
def test_early_stopping_remembers_across_a_resume(tmp_path):
    def stopper():
        return keras.callbacks.EarlyStopping("trusted", mode="max", patience=3, restore_best_weights=True, min_delta=1)

    whole = run(stopper(), epochs=20)
    steps = whole._steps.rows_run["train_step"] // 32
    with pytest.raises(KeyboardInterrupt):
        run(kj.callbacks.Resume(tmp_path), stopper(), Interrupt(steps - 2), epochs=20)
    for _ in range(2):  # The second time, the run has already stopped.
        resumed = run(kj.callbacks.Resume(tmp_path), stopper(), epochs=20)
        assert resumed.history.epoch == whole.history.epoch and len(whole.history.epoch) < 20
        assert_same_weights(resumed, whole)


def test_nan_weights_never_replace_a_checkpoint_within_an_epoch(tmp_path):
    class Poison(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            if batch == 5:
                self.model.trainable_weights[0].assign(self.model.trainable_weights[0] * np.nan)

    with pytest.raises(FloatingPointError, match="NaN"):
        run(Poison(), keras.callbacks.ModelCheckpoint(tmp_path / "m.keras", save_freq=2))
    assert all(np.isfinite(w).all() for w in keras.saving.load_model(tmp_path / "m.keras").backbone.get_weights())


def test_different_data_is_refused_and_the_checkpoint_kept(tmp_path):
    finished = run(kj.callbacks.Resume(tmp_path), epochs=2)
    with pytest.raises(ValueError, match="different data"):
        run(kj.callbacks.Resume(tmp_path), data=blobs(seed=1))
    assert_same_weights(run(kj.callbacks.Resume(tmp_path), epochs=2), finished)


PROGRAM = """
import sys, keras, keras_jump as kj, test_resume
announce = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: print(flush=True))
test_resume.run(announce, kj.callbacks.Resume(sys.argv[1]), epochs=150).save(sys.argv[1] + "/final.keras")
"""


@pytest.mark.slow
def test_kill_9_at_twenty_random_moments(tmp_path):
    rng, during_a_write = np.random.default_rng(0), 0
    for _ in range(20):
        command = [sys.executable, "-c", PROGRAM, tmp_path]
        with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=Path(__file__).parent) as process:
            assert process.stdout.readline()
            time.sleep(rng.uniform(0, 0.3))
            process.kill()
        assert process.returncode == -signal.SIGKILL
        during_a_write += (tmp_path / "partial-latest.weights.h5").exists()
    assert during_a_write >= 2
    run_python("-c", PROGRAM, tmp_path, cwd=Path(__file__).parent)
    resumed, whole = keras.saving.load_model(tmp_path / "final.keras"), run(epochs=150)
    assert_same_weights(resumed, whole)
    pd.testing.assert_frame_equal(resumed.label_report(), whole.label_report())


def test_a_damaged_checkpoint_and_a_second_run_are_refused(tmp_path):
    data = blobs(size=64)

    def run(*more):
        fit(make_teacher(), data.x, data.y, epochs=1, callbacks=[kj.callbacks.Resume(tmp_path), *more])

    def second_run(*_):
        with pytest.raises(OSError, match="Another run"):
            run()

    run(keras.callbacks.LambdaCallback(on_epoch_end=second_run))
    (checkpoint,) = tmp_path.iterdir()
    checkpoint.write_bytes(checkpoint.read_bytes()[:5000])
    with pytest.raises(OSError, match=r"latest\.weights\.h5 is damaged.*delete it"):
        run()
