import json
import os
import re
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
from helpers import f1, picture_folder, run_python, tensorflow_only

import keras_jump as kj

SCRIPT = Path(__file__).with_name("distributed_run.py")
ONE_DNN = {**os.environ, "TF_ENABLE_ONEDNN_OPTS": "1"}  # As the commands run. Its kernels fail on an empty batch.


@tensorflow_only
@pytest.mark.slow
def test_mirrored_strategy_matches_one_device():
    run_python(SCRIPT, "mirrored", env=ONE_DNN, timeout=300)


def two_workers():
    """An environment for each, on loopback."""
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        cluster = {"worker": [f"127.0.0.1:{server.getsockname()[1]}" for server in (first, second)]}
    configs = ({"cluster": cluster, "task": {"type": "worker", "index": index}} for index in range(2))
    return [{**os.environ, "TF_CONFIG": json.dumps(config)} for config in configs]


@pytest.mark.slow
@tensorflow_only
def test_two_workers_match_one_device():
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda environment: run_python(SCRIPT, "workers", env=environment, timeout=300), two_workers()))


@pytest.mark.skipif(keras.backend.backend() != "jax", reason="needs the JAX backend")
@pytest.mark.slow
def test_jax_data_parallel_matches_one_device():
    run_python(SCRIPT, "jax", env={**os.environ, "XLA_FLAGS": "--xla_force_host_platform_device_count=2"}, timeout=300)


WORKER = """
import json, os, signal, sys
from PIL import Image
from keras_jump.workflow import console
from keras_jump.workflow import training
from keras_jump_cli.main import main

opened, open_image, end_epoch = [], Image.open, console.TrainingBar.on_epoch_end
Image.open = lambda path: opened.append(path) or open_image(path)
training.CHECKPOINT_SECONDS = 0

def on_epoch_end(self, epoch, logs):
    rows = self.model._steps.rows_run  # Those trained on, and those scored.
    print("epoch", epoch, "opened", len(opened), "of", rows.total(), "trusted", logs["trusted"], flush=True)
    opened.clear()
    rows.clear()
    if epoch == int(os.environ["DIE_AT"]):
        os.kill(os.getpid(), signal.SIGKILL)

console.TrainingBar.on_epoch_end = on_epoch_end
main()
"""


@pytest.mark.slow
@tensorflow_only
def test_train_on_a_cluster_goes_on_after_a_worker_is_killed(tmp_path):
    truth = picture_folder(tmp_path / "data")
    command = [sys.executable, "-c", WORKER, "train", "data", "--out", "run", "--backbone", "mlp", "--epochs", "8"]

    def start(*deaths):
        environments = [{**config, "DIE_AT": death} for config, death in zip(two_workers(), deaths, strict=True)]
        return [subprocess.Popen(command, cwd=tmp_path, env=e, stdout=subprocess.PIPE, text=True) for e in environments]

    chief, doomed = start("-1", "3")
    try:
        printed = doomed.communicate(timeout=200)[0]
    finally:  # As a scheduler does when a job loses a worker.
        for process in (chief, doomed):
            process.kill()
            process.communicate()
    assert doomed.returncode == -signal.SIGKILL and not (tmp_path / "run/model.keras").exists()
    opened, rows = map(int, re.search(r"epoch 2 opened (\d+) of (\d+)", printed).groups())
    assert 0 < opened <= rows / 2

    workers = start("-1", "-1")
    try:
        first, second = (worker.communicate(timeout=200)[0] for worker in workers)
    finally:
        for worker in workers:
            worker.kill()
    assert [worker.returncode for worker in workers] == [0, 0] and "2 devices of 2 workers" in first
    assert "epoch 2 " not in first and re.findall("trusted .*", first) == re.findall("trusted .*", second)
    assert len(list(tmp_path.glob("run/tensorboard/*"))) == 3  # The chief's: two attempts, and the images.
    report = pd.read_csv(tmp_path / "run/labels.csv", dtype={"given_label": str})
    assert f1(report["is_label_issue"], report["given_label"] != report["id"].map(truth)) > 0.9


@tensorflow_only
@pytest.mark.slow
def test_train_takes_all_local_devices(tmp_path):
    truth = np.arange(417) % 3
    x = (
        np.random.default_rng(0).integers(60, size=(417, 8, 8), dtype="uint8")
        + 80 * truth.astype("uint8")[:, None, None]
    )
    labels = kj.noise.symmetric(truth[:400], 0.3, seed=0)
    np.savez(tmp_path / "data.npz", x_train=x[:400], y_train=labels, x_test=x[400:], y_test=truth[400:])
    program = """
import tensorflow as tf, keras_jump as kj
cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
result = kj.train("data.npz", "run", epochs=8)  # In batches of 16, which leaves one test image for two devices.
kj.train("data.npz", "light", epochs=1, backbone="mlp")
print(result.test_accuracy, result.noise_rate)"""
    printed = run_python("-c", program, cwd=tmp_path, env=ONE_DNN, timeout=300)
    assert (
        "of 16, on 2 devices" in printed and "small-cnn" in printed and "1 epochs in batches of 16, on CPU" in printed
    )
    assert list(map(float, printed.split()[-2:])) == pytest.approx([1, 0.2], abs=0.04)
