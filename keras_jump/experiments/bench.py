"""Runs methods side by side, on the same noisy labels."""

import dataclasses
import importlib.util
import itertools
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pandas as pd

from keras_jump.experiments.datasets import Task, make_task
from keras_jump.experiments.methods import METHODS, Outcome, Recipe


def measure(task: Task, outcome: Outcome) -> dict[str, Any]:
    """Accuracy on the test set, and how well the wrong training labels were found."""
    hits = np.mean([predicted == task.y_test for predicted in outcome.predictions], axis=0)
    recalls = pd.Series(hits).groupby(task.y_test).mean()
    scores = {"accuracy": hits.mean(), "worst_recall": recalls.min(), "work": outcome.work}
    scores |= {"wrong": task.wrong.mean(), "noise_rate": outcome.noise_rate, "flagged": np.nan, "f1": np.nan}
    if (flagged := outcome.flagged) is not None:
        scores["flagged"] = flagged.mean()
        if task.wrong.any():
            scores["f1"] = 2 * (flagged & task.wrong).sum() / (flagged.sum() + task.wrong.sum())
    return {**scores, "class_recalls": " ".join(f"{recall:.3f}" for recall in recalls)}


def bench(
    dataset: str,
    noises: Sequence[str],
    methods: Sequence[str],
    out: str | Path,
    *,
    recipe: Recipe | None = None,
    seeds: int = 1,
    limit: int | None = None,
    on_result: Callable[[dict[str, Any]], None] | None = None,
) -> pd.DataFrame:
    """Runs every method on every noise setting and seed, and returns a row for each run.

    Rows are added to `out/results.csv` as they finish, and a run that is already there is not repeated.
    """
    if unknown := [method for method in methods if method not in METHODS]:
        raise ValueError(f"Unknown method {unknown[0]!r}. Choose from {', '.join(METHODS)}.")
    if "cleanlab" in methods and importlib.util.find_spec("cleanlab") is None:
        raise ValueError("The method `cleanlab` needs that package. Run `pip install cleanlab`.")
    recipe, path = recipe or Recipe(), Path(out, "results.csv")
    for setting in noises:
        make_task(dataset, setting, 0, limit=100)  # A slip in the last setting should not surface hours from now.
    path.parent.mkdir(parents=True, exist_ok=True)
    finished = pd.read_csv(path).to_dict("records") if path.exists() else []
    shared = {"dataset": Path(dataset).name, "limit": limit or 0, **dataclasses.asdict(recipe)}
    shared |= {"head_width": recipe.head_width or 0, "backend": keras.backend.backend()}
    rows: list[Any] = []
    for seed, setting, method in itertools.product(range(seeds), noises, methods):
        run = {"method": method, "noise": setting, "seed": seed, **shared}
        row: Any = next((row for row in finished if run.items() <= row.items()), None)
        if row is None:
            task = make_task(dataset, setting, seed, limit)
            keras.backend.clear_session()
            keras.utils.set_random_seed(seed)
            start = time.perf_counter()
            outcome = METHODS[method](task, recipe)
            row = {**run, "seconds": time.perf_counter() - start, **measure(task, outcome)}
            pd.DataFrame([row]).to_csv(path, mode="a", header=not path.exists(), index=False)
        rows.append(row)
        if on_result:
            on_result(row)
    return pd.DataFrame(rows)


def summarise(results: pd.DataFrame) -> pd.DataFrame:
    """The mean over seeds, for each noise setting and method."""
    groups = results.groupby(["noise", "method"], sort=False)
    summary = groups[["accuracy", "worst_recall", "f1", "flagged", "noise_rate", "wrong", "work", "seconds"]].mean()
    summary.insert(1, "deviation", groups["accuracy"].std())
    return summary.reset_index()
