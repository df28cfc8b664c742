"""Data sets for experiments, and the noise that is planted in them."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
import sklearn.datasets
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

from keras_jump import noise
from keras_jump.data.files import subset
from keras_jump.data.npz import load_npz
from keras_jump.experiments import folders
from keras_jump.workflow.reading import catalogue

EMBEDDED = ("digits", "wine", "breast_cancer")  # They ship with scikit-learn, so need no network.
RANDOM = "random"  # CIFAR-10's shapes, for timing.
SPLITS = ("x_train", "y_train", "x_test", "y_test")
VALIDATION_ROWS = 3000
FASHION_TAIL_ORDER = (1, 9, 3, 8, 0, 7, 2, 5, 4, 6)
PLANTED = ("sym", "asym", "pairflip", "instance", "longtail")
NOISE_HELP = f"none, {', '.join(f'{kind}:RATE' for kind in PLANTED)}, or the name of other labels that the set has"


@dataclasses.dataclass(frozen=True)
class Task:
    """Training rows with their given labels, and clean test rows.

    Attributes:
        truth: The right training labels, where they are known.
    """

    x: Any
    labels: np.ndarray
    truth: np.ndarray | None
    x_test: Any
    y_test: np.ndarray
    num_classes: int
    second_test: tuple[Any, np.ndarray] | None = None

    @property
    def wrong(self) -> np.ndarray:
        if self.truth is None:
            raise ValueError("This needs the true training labels, which the data set does not have.")
        return np.asarray(self.labels != self.truth)


def short_name(dataset: str) -> str:
    """What class maps, recipes and published figures know a data set by."""
    name = Path(dataset).stem if dataset.lower().endswith(".npz") else dataset.partition(":")[0]
    return name.lower().replace("-", "_").removesuffix("_n")


def has_real_noise(dataset: str) -> bool:
    return dataset.partition(":")[0] in folders.LAYOUTS


def load(dataset: str, seed: int = 0, limit: int | None = None) -> dict[str, Any]:
    """`SPLITS` and any other labellings, with at least `limit` training rows. `seed` splits `EMBEDDED` 70 to 30."""
    if dataset in EMBEDDED:
        x, y = getattr(sklearn.datasets, f"load_{dataset}")(return_X_y=True)
        x, x_test, y, y_test = train_test_split(x, y, test_size=0.3, stratify=y, random_state=seed)
        scale = StandardScaler().fit(x).transform
        return dict(zip(SPLITS, (scale(x), y, scale(x_test), y_test), strict=True))
    if dataset == RANDOM:
        rng = np.random.default_rng(seed)
        y = rng.integers(10, size=limit or 50_000)
        x = rng.integers(128, size=(len(y), 32, 32, 3), dtype="uint8") + (12 * y).astype("uint8")[:, None, None, None]
        return dict(zip(SPLITS, (x, y, x[:16], y[:16]), strict=True))
    if has_real_noise(dataset):
        return folders.load(*dataset.partition(":")[::2])
    if dataset.lower().endswith(".npz"):
        arrays = load_npz(dataset)
        if missing := [name for name in SPLITS if name not in arrays]:
            raise ValueError(f"{dataset} lacks {', '.join(missing)}. It needs the arrays {', '.join(SPLITS)}.")
        return arrays
    if not catalogue.is_listed(dataset):
        known = ", ".join([*EMBEDDED, *(f"{name}:FOLDER" for name in folders.LAYOUTS)])
        raise ValueError(f"{dataset!r} is not an .npz file, the name of a TFDS set, or one of {known}.")
    train, test = catalogue.load(dataset, limit)
    if isinstance(train.x, dict) or train.x.dtype.kind == "O":
        raise ValueError(f"{dataset} holds text or mixed columns, and benchmarks need numbers. Use `keras-jump train`.")
    if test is None:
        x, x_test, y, y_test = train_test_split(train.x, train.labels["label"], test_size=0.3, random_state=seed)
        return dict(zip(SPLITS, (x, y, x_test, y_test), strict=True))
    return train.labels | dict(zip(SPLITS, (train.x, train.labels["label"], test.x, test.labels["label"]), strict=True))


def make_task(dataset: str, setting: str, seed: int, limit: int | None = None, *, validate: bool = False) -> Task:
    """The first `limit` training rows, with the noise that `setting` names (see `NOISE_HELP`).

    With `validate`, the last training rows take the place of the test set.
    """
    kind, _, rate_text = setting.partition(":")
    arrays = load(dataset, seed, limit if kind in ("none", *PLANTED[:-1]) and not validate else None)
    if validate:
        arrays = _for_validation(arrays, dataset)
    all_labels, y_test = (arrays[name].ravel().astype("int64") for name in ("y_train", "y_test"))
    num_classes = int(max(all_labels.max(), y_test.max())) + 1
    rows: Any = _long_tail(all_labels, num_classes)[:limit] if kind == "longtail" else slice(limit)
    if has_real_noise(dataset) and limit:  # Their lists go class by class.
        rows = np.sort(np.random.default_rng(0).permutation(len(all_labels))[:limit])
    x, truth = _as_inputs(subset(arrays["x_train"], rows)), all_labels[rows]
    if setting == "none":
        labels = truth
    elif has_real_noise(dataset):
        raise ValueError(f"{short_name(dataset)} has noise of its own and no true labels. Use --noise none.")
    elif setting in arrays:
        labels = _checked_against(all_labels, arrays[setting].ravel().astype("int64"), setting)[rows]
    elif kind in PLANTED and rate_text.replace(".", "", 1).isdigit():
        labels = _plant(kind, float(rate_text), x, truth, num_classes, short_name(dataset), seed)
    else:
        raise ValueError(f"Unknown noise {setting!r}. Use {NOISE_HELP}.")
    second = (arrays["x_second_test"], arrays["y_second_test"]) if "x_second_test" in arrays else None
    known = None if has_real_noise(dataset) else truth
    return Task(x, labels, known, _as_inputs(arrays["x_test"]), y_test, num_classes, second)


def _for_validation(arrays: dict[str, Any], dataset: str) -> dict[str, Any]:
    if has_real_noise(dataset):
        raise ValueError(f"--validate needs true training labels, and {short_name(dataset)} has none. Leave it out.")
    count = len(arrays["y_train"])
    start = count - min(VALIDATION_ROWS, count // 4)
    kept = {name: subset(array, slice(start)) for name, array in arrays.items() if np.shape(array)[:1] == (count,)}
    return kept | {"x_test": subset(arrays["x_train"], slice(start, None)), "y_test": arrays["y_train"][start:]}


def _checked_against(truth: np.ndarray, labels: np.ndarray, name: str) -> np.ndarray:
    """People's labels often come in a file of their own, in another order of rows."""
    if len(labels) != len(truth):
        raise ValueError(f"{name} has {len(labels):,} labels for {len(truth):,} training rows. It needs one for each.")
    agreement = (labels == truth).mean()
    chance = sum((labels == c).mean() * (truth == c).mean() for c in np.unique(truth))
    if agreement < chance + 3 * np.sqrt(chance * (1 - chance) / len(truth)):
        raise ValueError(
            f"{name} agrees with the true labels on {agreement:.1%} of the rows, no better than chance, so its rows "
            "are in another order. Store both in the same order; TFDS's is not that of the original files."
        )
    return labels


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
    sizes = min(5000, int(np.bincount(truth).min())) * 0.05 ** np.linspace(0, 1, num_classes)
    return np.sort(np.concatenate([np.flatnonzero(truth == c)[: int(n)] for c, n in zip(order, sizes, strict=True)]))


def _as_inputs(x: Any) -> Any:
    """Pixels stay bytes, a quarter of the size of floats; the backbone scales them."""
    if isinstance(x, np.ndarray) and x.dtype != "uint8":
        x = x.astype("float32")
    return x[..., None] if len(x.shape) == 3 else x
