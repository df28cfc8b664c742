"""Times methods side by side."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from keras_jump.experiments.bench import OnResult, bench, histories
from keras_jump.experiments.datasets import RANDOM

METHODS = ("plain", "jump:trusted=0.55", "jump:trusted=0.28", "jump-paper", "co-teaching", "dividemix")
# From its tenth epoch, the default judges all samples once in four. So a usual epoch is the mean of the last four.
RANDOM_SETTINGS: dict[str, Any] = {"recipe": "cifar10", "limit": 640, "epochs": 13}
TESTED = 500  # Samples, after each epoch. A whole test set can take longer than the runs that are timed.


def speed(
    dataset: str = RANDOM,
    methods: Sequence[str] = METHODS,
    *,
    noise: str = "sym:0.5",
    out: str | Path | None = None,
    on_result: OnResult | None = None,
    **settings: Any,
) -> pd.DataFrame:
    """Trains each method in a process of its own, and returns a row of timings for each.

    Images a second count all the training samples, whether a method trains on them or not. Testing is not timed.

    Args:
        dataset: As for `bench`. The default is random images of CIFAR-10's shape, under the CIFAR-10 recipe.
        out: Where to keep the benchmark's files. By default they are not kept.
        **settings: Other arguments of `bench`.
    """
    settings = (RANDOM_SETTINGS if dataset == RANDOM else {}) | {k: v for k, v in settings.items() if v is not None}
    with tempfile.TemporaryDirectory() as scratch:
        results = bench(
            dataset, [noise], methods, out or scratch, on_result=on_result, **{"test_limit": TESTED} | settings
        )
        epochs = histories(results, Path(out or scratch))
    if results["error"].notna().any():
        raise ChildProcessError(f"A run failed: {results['error'].dropna().iloc[0]}")
    last = epochs.groupby(["method", "seed"]).tail(4).groupby("method")["seconds"].mean()
    means = results.groupby("method", sort=False).mean(numeric_only=True)
    table = {
        "last_epoch_images_per_second": means["samples"] / last,
        "whole_run_images_per_second": means["samples"] * means["epochs"] / means["seconds"],
        **{name: means[name] for name in ("seconds", "first_step_seconds", "peak_memory_mb", "peak_device_memory_mb")},
    }
    if dataset != RANDOM:
        table["accuracy"] = means["accuracy"]
    return pd.DataFrame(table, index=means.index).reset_index()
