"""Runs methods side by side, on the same noisy labels."""

import itertools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import keras
import pandas as pd

from keras_jump.experiments import methods as registry
from keras_jump.experiments import plots
from keras_jump.experiments.datasets import has_real_noise, make_task
from keras_jump.experiments.isolation import in_own_process
from keras_jump.experiments.runs import NONE, OPTIONAL, Run
from keras_jump.experiments.tables import bench_table
from keras_jump.system.files import replacing, sole_use
from keras_jump.workflow.reading import table_files

OnResult = Callable[[dict[str, Any]], None]
MEASURES = (
    *("accuracy", "last_ten_accuracy", "best_accuracy", "published", "held_out_accuracy", "log_loss", "auc"),
    *("confidence", "precision", "recall", "flagged", "flag_precision", "f1", "ap", "sure_precision", "noise_rate"),
    *("wrong", "work", "seconds", "peak_memory_mb", "error"),
)


def bench(
    dataset: str,
    noises: Sequence[str] | None,
    methods: Sequence[str] | None,
    out: str | Path,
    *,
    seeds: int = 1,
    on_result: OnResult | None = None,
    **settings: Any,
) -> pd.DataFrame:
    """Runs every method on every noise setting and seed, and returns a row for each run.

    Rows are added to `out/results.csv` as they finish. A run that is there is not repeated, one that was
    stopped goes on from its checkpoint, and one that fails gets a row with its `error` and is tried again next time.

    Args:
        **settings: The other fields of `Run`, such as `backbone`, `epochs`, `limit` and `recipe`. A table
            takes `label_column`, `limit`, `epochs` and `batch_size`.
    """
    out, path = Path(out), Path(dataset)
    if table_files.format_of(path):
        results = bench_table(dataset, noises, methods, out, seeds, on_result, **settings)
    elif settings.pop("label_column", None) is None:
        results = _bench_arrays(dataset, noises, methods or ("jump", "ce"), out, seeds, on_result, settings)
    else:
        raise ValueError(f"--label-column names a column of a table, and {dataset} is not one. Leave it out.")
    results = results.reindex(columns=list(dict.fromkeys([*results, *MEASURES])))
    summarise(results).to_csv(out / "summary.csv", index=False)
    return results


def _bench_arrays(
    dataset: str,
    noises: Sequence[str] | None,
    methods: Sequence[str],
    out: Path,
    seeds: int,
    on_result: OnResult | None,
    settings: dict[str, Any],
) -> pd.DataFrame:
    noises = noises or ["none" if has_real_noise(dataset) else "sym:0.5"]
    combinations = itertools.product(range(seeds), noises, methods)
    runs = [Run.resolve(method, noise, seed, dataset, **settings) for seed, noise, method in combinations]
    for run in runs:  # A slip in the last setting should not surface hours from now.
        registry.check(run)
    for noise in noises:
        make_task(dataset, noise, 0, limit=100, validate=runs[0].validate)
    rows = []
    with sole_use(out):
        for run in runs:
            rows.append(_result(run, out))
            if on_result:
                on_result(rows[-1])
    results = pd.DataFrame(rows)
    results = results.reindex(columns=list(dict.fromkeys([*results, *MEASURES])))
    plots.curves(histories(results, out), ["test_accuracy"], out / "accuracy.png")
    plots.accuracy_against_time(results, out / "time.png")
    return results


def _recorded(path: Path) -> list[dict[Any, Any]]:
    if not path.exists():
        return []
    table = pd.read_csv(path, dtype={"noise": str})
    # The first release had none of these columns.
    return [{"recipe": NONE, "augment": NONE, "dtype": "float32"} | dict(row.dropna()) for _, row in table.iterrows()]


def _is_of(key: dict[str, Any], row: dict[str, Any]) -> bool:
    return key.items() <= row.items() and all(key.get(name) == row.get(name) for name in OPTIONAL)


def _result(run: Run, out: Path) -> dict[str, Any]:
    path, key = out / "results.csv", run.columns | {"backend": keras.backend.backend()}
    for row in _recorded(path):
        if _is_of(key, row) and "error" not in row:
            return row
    name = f"{run.folder_name}_{key['backend']}"
    measures = in_own_process(run, out / "runs" / name, out / "tensorboard" / name)
    row = key | measures | {"published": run.published, "folder": f"runs/{name}"}
    others = [other for other in _recorded(path) if not _is_of(key, other)]
    with replacing(path) as partial:
        table = pd.DataFrame([*others, row])
        table[list(dict.fromkeys([*key, *table]))].to_csv(partial, index=False)
    if "error" not in row:
        (out / "runs" / name / "latest.weights.h5").unlink(missing_ok=True)
    return row


def histories(results: pd.DataFrame, out: Path) -> pd.DataFrame:
    """A row for each epoch of each finished run, with its method, noise and seed."""
    parts = [
        pd.read_csv(path).assign(method=row["method"], noise=row["noise"], seed=row["seed"])
        for row in results.to_dict("records")
        if (path := out / str(row.get("folder")) / "history.csv").exists()
    ]
    return pd.concat(parts) if parts else pd.DataFrame()


def summarise(results: pd.DataFrame) -> pd.DataFrame:
    """For each noise setting and method, the means over seeds, and the accuracies' standard deviations."""
    numbers = results.reindex(columns=MEASURES[:-1]).astype(float)
    groups = numbers.groupby([results["noise"], results["method"]], sort=False)
    summary = groups.mean()
    for place, name in reversed(list(enumerate(MEASURES[:3], start=1))):
        summary.insert(place, f"{name}_deviation", groups[name].std())
    return summary.reset_index()
