"""The paper's settings for each of its data sets, and its published results."""

import dataclasses
import math
from typing import Any


@dataclasses.dataclass(frozen=True)
class Recipe:
    """Jump-teaching's settings, with SGD on a cosine schedule, and the baselines' where theirs differ.

    Attributes:
        baselines: By method, the options and `epochs` to change.
        balanced_steps: If given, an epoch is this many batches, in which all classes weigh alike.
    """

    backbone: str
    batch_size: int
    epochs: int
    warmup_epochs: int
    rates: tuple[float, float]
    weight_decay: float
    magnitude: int = 10
    predict_with: str = "classifier"
    balanced_steps: int | None = None
    baselines: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)

    def rate_at(self, progress: float) -> float:
        first, last = self.rates
        return last + (first - last) * (1 + math.cos(math.pi * progress)) / 2


_TWO_NETS = {"backbone": "resnet18", "epochs": 15, "batch_size": 64, "learning_rate": 8e-4, "decay_from": 1 / 3}
_CIFAR10 = Recipe(
    *("preact-resnet18", 128, 200, 30, (0.2, 5e-4), 1e-3, 5, "hadamard"),
    baselines={
        "pencil": {"epochs": 320},
        "fine": {"epochs": 120},
        "topofilter": {"epochs": 180},
        "dividemix": {"epochs": 300},
    },
)
RECIPES = {
    "cifar10": _CIFAR10,
    "cifar100": dataclasses.replace(
        _CIFAR10,
        magnitude=10,
        baselines=_CIFAR10.baselines
        | {
            "co-teaching": {"decay_from": 0.5},
            "co-teaching-plus": {"warmup": 0.025},
            "pencil": {"epochs": 320, "learning_rate": 0.35, "label_travel": 100.0},
            "fine": {"epochs": 150, "drops": (80 / 150, 120 / 150), "start": 40 / 150, "period": 10 / 150},
            "dividemix": {"epochs": 300, "warmup": 0.1, "unlabelled_weight": 150.0},
        },
    ),
    "clothing1m": Recipe(
        *("resnet50", 64, 20, 5, (0.01, 2e-4), 1e-3),
        predict_with="hadamard",
        balanced_steps=1000,
        baselines={
            "ce": {"epochs": 80, "batch_size": 32, "learning_rate": 1e-4, "decay_from": 0.5},
            **dict.fromkeys(("decoupling", "co-teaching", "co-teaching-plus", "j-co-teaching"), _TWO_NETS),
            "pencil": {"epochs": 25, "batch_size": 32, "stages": (0.2, 0.6), "weight_decay": 1e-3, "alpha": 0.08}
            | {"beta": 0.8, "learning_rate": 1.6e-3, "final_rate": 5e-4},
            "fine": {"epochs": 10, "batch_size": 64, "learning_rate": 0.002, "drops": (0.5, 0.6, 0.7, 0.8)}
            | {"start": 0.1, "period": 0.1},
            "dividemix": {"epochs": 80, "batch_size": 64, "learning_rate": 0.002, "weight_decay": 1e-3, "alpha": 0.5}
            | {"warmup": 1 / 80, "unlabelled_weight": 0.0, "confidence_penalty": True},
        },
    ),
    "food101n": Recipe("resnet50", 32, 20, 5, (0.01, 5e-4), 5e-4, predict_with="hadamard"),
    "webvision": Recipe("inception-resnet-v2", 32, 100, 30, (0.2, 5e-4), 1e-4),
    "animal10n": dataclasses.replace(_CIFAR10, predict_with="classifier"),  # The paper has none, so CIFAR-10's.
}

# The best of each baseline's settings in `study short-runs`. For the others that is the published one.
SHORT_RUNS: dict[str, dict[str, Any]] = {
    "co-teaching": {"ramp": 0.6},
    "pencil": {"learning_rate": 0.02, "final_rate": 0.06},
    "sprl": {"warmup": 0.2},
    "fine": {"drop_factor": 0.3},
    "topofilter": {"agreement": 0.25},
    "dividemix": {"warmup": 0.2, "drops": (0.8,)},
}

_NOISES = ("pairflip:0.45", "instance:0.2", "instance:0.4", "instance:0.6", "sym:0.2", "sym:0.5", "sym:0.8", "asym:0.4")
# Percent, for CIFAR-10 and CIFAR-100, in the order of `_NOISES`.
_CIFAR = {
    "ce": ((50.22, 85.45, 76.23, 59.75), (21.59, 57.79, 41.15, 25.68)),
    "co-teaching": ((52.99, 88.87, 73.00, 62.51), (33.22, 43.30, 23.21, 12.58)),
    "co-teaching-plus": ((55.19, 89.80, 73.78, 59.22), (29.26, 41.71, 24.45, 12.58)),
    "pencil": ((54.58, 86.23, 69.88, 44.16), (24.97, 57.41, 48.38, 29.69)),
    "fine": ((77.09, 90.85, 84.53, 61.24), (41.62, 60.14, 43.05, 28.88)),
    "topofilter": ((84.60, 89.66, 85.95, 75.28), (52.40, 64.41, 55.00, 31.61)),
    "sprl": ((90.54, 87.99, 86.15, 75.01), (53.62, 67.66, 64.55, 47.16)),
    "jump-paper": (
        (91.33, 94.80, 92.89, 85.48, 94.77, 92.11, 82.81, 90.91),
        (62.35, 72.53, 68.85, 59.83, 72.15, 66.91, 40.81, 67.66),
    ),
}
PUBLISHED: dict[tuple[str, str, str], float] = {
    **{
        (dataset, noise, method): percent
        for method, rows in _CIFAR.items()
        for dataset, row in zip(("cifar10", "cifar100"), rows, strict=True)
        for noise, percent in zip(_NOISES, row, strict=False)
    },
    ("cifar10", "sym:0.5", "dividemix"): 94.6,
    ("cifar10", "sym:0.8", "dividemix"): 93.2,
    ("cifar10", "sym:0.9", "dividemix"): 76.0,
    ("cifar10", "worse_label", "dividemix"): 92.56,
    ("cifar100", "sym:0.5", "dividemix"): 74.6,
    ("cifar100", "sym:0.8", "dividemix"): 60.2,
    ("cifar100", "sym:0.9", "dividemix"): 31.5,
    ("clothing1m", "none", "co-teaching"): 67.94,
    ("clothing1m", "none", "j-co-teaching"): 70.82,
    ("clothing1m", "none", "dividemix"): 74.17,
    ("clothing1m", "none", "j-dividemix"): 74.43,
}
