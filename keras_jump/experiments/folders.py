"""The web-scale sets with real noise, read from their official folder layouts."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from keras_jump.data.images import image_rows, is_image

Labelled = Iterable[tuple[str, int]]  # Paths from the root, and their classes.
Splits = dict[str, Labelled]


def _find(root: Path, *choices: str) -> Path:
    for choice in choices:
        if (root / choice).exists():
            return root / choice
    raise FileNotFoundError(root / choices[0])


def _lines(root: Path, *choices: str) -> list[str]:
    return [line.strip() for line in _find(root, *choices).read_text("utf-8-sig").splitlines() if line.strip()]


def _pairs(root: Path, *choices: str) -> Labelled:
    return [(path, int(label)) for path, label in (line.rsplit(maxsplit=1) for line in _lines(root, *choices))]


def _images(root: Path, folder: str) -> list[str]:
    files = (path for path in _find(root, folder).iterdir() if is_image(path.name))
    return sorted(f"{folder}/{path.name}" for path in files if not path.name.startswith("."))


def clothing1m(root: Path) -> Splits:
    def split(keys: str, labels: str) -> Labelled:
        label_of = dict(_pairs(root, labels, f"label/{labels}"))
        dropped = "" if (root / "images").is_dir() else "images/"
        return [(path.removeprefix(dropped), label_of[path]) for path in _lines(root, keys, f"label/{keys}")]

    return {
        "train": split("noisy_train_key_list.txt", "noisy_label_kv.txt"),
        "test": split("clean_test_key_list.txt", "clean_label_kv.txt"),
    }


def food101n(root: Path) -> Splits:
    number_of = {name: c for c, name in enumerate(sorted(_lines(root, "Food-101N_release/meta/classes.txt")[1:]))}
    train, test = _lines(root, "Food-101N_release/meta/imagelist.tsv")[1:], _lines(root, "food-101/meta/test.txt")
    return {
        "train": [(f"Food-101N_release/images/{path}", number_of[path.split("/")[0]]) for path in train],
        "test": [(f"food-101/images/{path}.jpg", number_of[path.split("/")[0]]) for path in test],
    }


def webvision(root: Path) -> Splits:
    splits: Splits = {
        "train": [(path, c) for path, c in _pairs(root, "info/train_filelist_google.txt") if c < 50],
        "test": [(f"val_images_256/{path}", c) for path, c in _pairs(root, "info/val_filelist.txt") if c < 50],
    }
    if synsets := sorted(path.name for path in root.glob("imagenet/val/n*"))[:50]:
        splits["second_test"] = [
            (p, c) for c, name in enumerate(synsets) for p in _images(root, f"imagenet/val/{name}")
        ]
    return splits


def animal10n(root: Path) -> Splits:
    folders = {"train": "training", "test": "testing"}
    return {split: [(p, int(Path(p).name[0])) for p in _images(root, name)] for split, name in folders.items()}


# The reader, the side of an image, the share of it that is kept, and what the folder must hold.
LAYOUTS: dict[str, tuple[Callable[[Path], Splits], int, float | None, str]] = {
    "clothing1m": (clothing1m, 224, 224 / 256, "Ask its authors for Clothing1M, and unpack its lists and images/"),
    "food101n": (food101n, 224, 224 / 256, "Unpack Food-101N as Food-101N_release/ and Food-101 as food-101/"),
    "webvision": (webvision, 224, 224 / 256, "Unpack WebVision 1.0's info/, google/ and val_images_256/"),
    "animal10n": (animal10n, 64, None, "Unpack Animal-10N's raw images as training/ and testing/"),
}


def load(name: str, folder: str) -> dict[str, Any]:
    """`x_SPLIT`, whose files are decoded as batches need them, and `y_SPLIT`."""
    read, side, keep, advice = LAYOUTS[name]
    remedy = f"{advice} in one folder, and pass --dataset {name}:FOLDER."
    if not folder:
        raise ValueError(f"{name} is a manual download. {remedy}")
    root, arrays = Path(folder).expanduser(), dict[str, Any]()
    try:
        for split, pairs in read(root).items():
            paths = [path for path, _ in pairs]
            _find(root, paths[0] if paths else f"the images of {split}")
            arrays[f"x_{split}"] = image_rows(root, paths, (side, side, 3), keep)
            arrays[f"y_{split}"] = np.array([label for _, label in pairs])
    except FileNotFoundError as error:
        raise FileNotFoundError(f"{error} is missing. {remedy}") from None
    return arrays
