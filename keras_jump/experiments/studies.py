"""The paper's studies, the default's ingredients and the baselines' settings. Each is a benchmark of variants."""

import dataclasses
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from keras_jump.experiments import plots
from keras_jump.experiments.bench import OnResult, bench, histories, summarise

QUICK = {"dataset": "fashion_mnist", "limit": 10_000, "backbone": "mlp", "epochs": 30, "head_width": 128}
PAPER = {"dataset": "cifar10", "recipe": "cifar10"}
TWO_RATES = ("sym:0.5", "sym:0.8")


@dataclasses.dataclass(frozen=True)
class Study:
    """Methods by the name that the table gives them, the columns to plot by epoch, and changes to each scale."""

    variants: dict[str, str]
    noises: tuple[str, ...] = ("sym:0.8",)
    curves: tuple[str, ...] = ("test_accuracy", "precision")
    quick: dict[str, Any] = dataclasses.field(default_factory=dict)
    paper: dict[str, Any] = dataclasses.field(default_factory=dict)
    measures: tuple[str, ...] = ("accuracy", "accuracy_deviation", "best_accuracy", "precision", "recall")


def _sweep(option: str, values: Iterable[Any], fixed: str = "") -> dict[str, str]:
    return {f"{option}={value}": f"jump-paper{fixed}:{option}={value}" for value in values}


# Beside each baseline's published settings: longer phases, and other rates, for a run of a few thousand steps.
TRIED_FOR_SHORT_RUNS = {
    "decoupling": ("warmup=0.15", "warmup=0.4", "learning_rate=3e-4"),
    "co-teaching": ("ramp=0.15", "ramp=0.3", "ramp=0.6"),
    "co-teaching-plus": ("ramp=0.15:warmup=0.3", "ramp=0.3:warmup=0.6", "ramp=0.15:warmup=0.9"),
    "j-co-teaching": ("ramp=0.15", "ramp=0.3", "ramp=0.6"),
    "pencil": ("learning_rate=0.02:final_rate=0.06", "learning_rate=0.006:final_rate=0.02", "final_rate=0.02"),
    "sprl": ("warmup=0.2", "warmup=0.35", "learning_rate=3e-4"),
    "fine": ("start=0.15", "drop_factor=0.3", "start=0.15:drop_factor=0.3"),
    "topofilter": ("links=32", "agreement=0.25", "links=32:agreement=0.25"),
    "dividemix": ("warmup=0.2", "warmup=0.2:drops=[0.8]", "warmup=0.1:optimizer=adam"),
}
_TRIED = [method for name, tried in TRIED_FOR_SHORT_RUNS.items() for method in (name, *(f"{name}:{o}" for o in tried))]
_FOR_TUNING = {"validate": True, "average_weights": True}

STUDIES = {
    "disagreement": Study(
        {"self": "j-co-teaching:jump=false", "cross": "co-teaching", "jump": "j-co-teaching"},
        TWO_RATES,
        ("iou", "test_accuracy"),
        paper={"backbone": "mlp"},
    ),
    "initial-table": Study(_sweep("initial_table", ("warmup", "random", "instant"), ":refresh_rate=0.1")),
    "refresh-rate": Study(_sweep("refresh_rate", (0.05, 0.1, 0.25, 0.5, 1))),
    "temperature": Study(_sweep("temperature", (1, 2, 4)), ("sym:0.5",), ("class_loss", "code_loss", "test_accuracy")),
    "ablation": Study(
        {
            "full": "jump-paper",
            "no blended views": "jump-paper:augment=weak",
            "no jump": "jump-paper:jump_step=1",
            "no selection": "jump-paper:warmup_epochs=1000000",
            "neither views nor jump": "jump-paper:augment=weak:jump_step=1",
        },
        TWO_RATES,
        quick={"backbone": "small-cnn", "epochs": 20, "augment": "blended"},
    ),
    "ingredients": Study(
        {
            "all": "jump",
            "none held out": "jump:held_share=0",
            "no test of the evidence": "jump:deviations=0:strong_gain=0",
            "only even draws": "jump:strong_gain=1e9",
            "no plausible draws": "jump:flatness=0",
            "no rejection": "jump:reject_below=0",
            "no rest": "jump:rest_rate=0",
            "no average": "jump:average_momentum=0",
        },
        ("none", "instance:0.4", "longtail:0.3"),
        ("test_accuracy", "work"),
        measures=("accuracy", "log_loss", "flagged", "f1", "work"),
    ),
    "short-runs": Study(
        {method: method for method in _TRIED},
        (*TWO_RATES, "pairflip:0.45"),
        ("test_accuracy",),
        quick=_FOR_TUNING,
        paper=_FOR_TUNING,
    ),
    "code-length": Study(_sweep("code_length", (8, 16, 32, 64, 128))),
    "threshold": Study(_sweep("threshold", (0.001, 0.005, 0.01, 0.05, 0.1)), ("sym:0.5",)),
    "jump-step": Study(_sweep("jump_step", (1, 2, 3, 6, 11, 31))),
    "selection": Study(
        {name: name for name in ("jump", "jump-paper", "co-teaching", "j-co-teaching", "dividemix", "j-dividemix")},
        ("sym:0.5", "sym:0.9"),
        ("selected", "precision", "test_accuracy"),
    ),
}


def study(
    name: str, out: str | Path, *, scale: str = "quick", on_result: OnResult | None = None, **settings: Any
) -> pd.DataFrame:
    """Runs a study, writes `NAME.csv` and `NAME.png` beside the benchmark's files in `out`, and returns the table.

    Args:
        scale: `"quick"` takes minutes on a CPU. `"paper"` is the CIFAR-10 recipe, for a GPU.
        **settings: Arguments of `bench` to change, such as `dataset`, `noises`, `epochs` and `seeds`.
    """
    if name not in STUDIES or scale not in ("quick", "paper"):
        raise ValueError(f"Choose a study from {', '.join(STUDIES)}, and the scale quick or paper.")
    chosen, out = STUDIES[name], Path(out)
    arguments = {"noises": chosen.noises} | (
        QUICK | {"recipe": "none"} | chosen.quick if scale == "quick" else PAPER | chosen.paper
    )
    arguments |= {key: value for key, value in settings.items() if value is not None}
    results = bench(methods=list(chosen.variants.values()), out=out, on_result=on_result, **arguments)
    if results["error"].notna().any():
        raise ChildProcessError(f"A run of the study failed: {results['error'].dropna().iloc[0]}")
    results["method"] = results["method"].map({method: label for label, method in chosen.variants.items()})
    epochs = histories(results, out)
    if "networks_iou" in epochs:  # Two networks are compared with each other, and one with its last epoch.
        epochs["iou"] = epochs["networks_iou"].fillna(epochs["iou"])
    plots.curves(epochs, chosen.curves, out / f"{name}.png")

    table = summarise(results).set_index(["noise", "method"])
    table = table[list(chosen.measures)]
    final = epochs.groupby(["noise", "method", "seed"]).tail(1).groupby(["noise", "method"])
    more = [column for column in chosen.curves if column not in ("test_accuracy", *table)]
    table = table.join(final[more].mean()).reset_index().rename(columns={"method": "variant"})
    table.to_csv(out / f"{name}.csv", index=False)
    return table
