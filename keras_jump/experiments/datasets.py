"""Data sets with true labels, and the noise that experiments plant in them."""

import dataclasses
from pathlib import Path

import numpy as np
import sklearn.datasets
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

from keras_jump import noise

EMBEDDED = ("digits", "wine", "breast_cancer")  # They ship with scikit-learn, so need no network.
SPLITS = ("x_train", "y_train", "x_test", "y_test")
FASHION_TAIL_ORDER = (1, 9, 3, 8, 0, 7, 2, 5, 4, 6)
NOISE_HELP = "none, sym:RATE, asym:RATE, pairflip:RATE, instance:RATE, longtail:RATE, or an array of labels in the .npz"


@dataclasses.dataclass(frozen=True)
class Task:
    """Training rows with given and true labels, and clean test rows."""

    x: np.ndarray
    labels: np.ndarray
    truth: np.ndarray
    x_test: np.ndarray
    y_test: np.ndarray
    num_classes: int

    @property
    def wrong(self) -> np.ndarray:
        return np.asarray(self.labels != self.truth)


def load(dataset: str, seed: int = 0) -> dict[str, np.ndarray]:
    """The arrays of an `.npz`, or of one of `EMBEDDED`, which `seed` splits 70 to 30."""
    if dataset in EMBEDDED:
        x, y = getattr(sklearn.datasets, f"load_{dataset}")(return_X_y=True)
        x, x_test, y, y_test = train_test_split(x, y, test_size=0.3, stratify=y, random_state=seed)
        scale = StandardScaler().fit(x).transform
        return dict(zip(SPLITS, (scale(x), y, scale(x_test), y_test), strict=True))
    if Path(dataset).suffix.lower() != ".npz" or not Path(dataset).is_file():
        raise ValueError(f"{dataset!r} is neither an .npz file nor one of {', '.join(EMBEDDED)}.")
    arrays = dict(np.load(dataset))
    if missing := [name for name in SPLITS if name not in arrays]:
        raise ValueError(f"{dataset} lacks {', '.join(missing)}. It needs the arrays {', '.join(SPLITS)}.")
    return arrays


def make_task(dataset: str, setting: str, seed: int, limit: int | None = None) -> Task:
    """The first `limit` training rows, with the noise that `setting` names (see `NOISE_HELP`)."""
    arrays = load(dataset, seed)
    truth, y_test = (arrays[name].ravel().astype("int64") for name in ("y_train", "y_test"))
    num_classes = int(max(truth.max(), y_test.max())) + 1
    kind, _, rate_text = setting.partition(":")
    rows = _long_tail(truth, num_classes) if kind == "longtail" else np.arange(len(truth))
    rows = rows[:limit]
    x, truth = _as_inputs(arrays["x_train"][rows]), truth[rows]
    if setting == "none":
        labels = truth
    elif setting in arrays:
        labels = arrays[setting].ravel()[rows].astype("int64")
    elif kind in ("sym", "asym", "pairflip", "instance", "longtail") and rate_text.replace(".", "", 1).isdigit():
        labels = _plant(kind, float(rate_text), x, truth, num_classes, Path(dataset).stem, seed)
    else:
        raise ValueError(f"Unknown noise {setting!r}. Use {NOISE_HELP}.")
    return Task(x, labels, truth, _as_inputs(arrays["x_test"]), y_test, num_classes)


def _plant(kind: str, rate: float, x: np.ndarray, truth: np.ndarray, classes: int, name: str, seed: int) -> np.ndarray:
    if kind == "asym":
        if name not in noise.CLASS_MAPS:
            raise ValueError(f"`asym` goes by the data set's name, which must be one of {', '.join(noise.CLASS_MAPS)}.")
        return noise.asymmetric(truth, rate, name, seed=seed)
    if kind == "instance":
        return noise.instance_dependent(x, truth, rate, num_classes=classes, seed=seed)
    if kind == "longtail":  # Redrawn from the class frequencies, as annotators favour the common classes.
        rng = np.random.default_rng(seed)
        return np.where(rng.random(len(truth)) < rate, rng.choice(truth, len(truth)), truth)
    return (noise.symmetric if kind == "sym" else noise.pairflip)(truth, rate, num_classes=classes, seed=seed)


def _long_tail(truth: np.ndarray, num_classes: int) -> np.ndarray:
    """Rows of classes whose sizes fall from 5,000 (at most) to a twentieth of that."""
    order = FASHION_TAIL_ORDER if num_classes == 10 else range(num_classes)
    sizes = min(5000, np.bincount(truth).min()) * 0.05 ** np.linspace(0, 1, num_classes)
    return np.sort(np.concatenate([np.flatnonzero(truth == c)[: int(n)] for c, n in zip(order, sizes, strict=True)]))


def _as_inputs(x: np.ndarray) -> np.ndarray:
    x = x.astype("float32") / (255 if x.dtype == "uint8" else 1)
    return x[..., None] if x.ndim == 3 else x
