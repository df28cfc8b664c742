import json
import os
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import keras
import pytest
from helpers import run_python, tensorflow_only

SCRIPT = Path(__file__).with_name("distributed_run.py")


@tensorflow_only
def test_mirrored_strategy_matches_one_device():
    run_python(SCRIPT, "mirrored", timeout=300)


@tensorflow_only
def test_two_workers_match_one_device():
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        cluster = {"worker": [f"127.0.0.1:{server.getsockname()[1]}" for server in (first, second)]}

    def work(index):
        config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
        run_python(SCRIPT, "workers", env={**os.environ, "TF_CONFIG": config}, timeout=300)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(work, range(2)))


@pytest.mark.skipif(keras.backend.backend() != "jax", reason="needs the JAX backend")
def test_jax_data_parallel_matches_one_device():
    run_python(SCRIPT, "jax", env={**os.environ, "XLA_FLAGS": "--xla_force_host_platform_device_count=2"}, timeout=300)
