"""Image files, as people have them, to arrays."""

import functools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageOps

from keras_jump.data.files import FileRows

SUFFIXES = frozenset(
    {".avif", ".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
)
Shape = tuple[int, int, int]  # Height, width, channels.
SKETCH_SIDE = 12
SKETCH_BYTES = SKETCH_SIDE**2 + 2 * (SKETCH_SIDE // 3) ** 2


def is_image(name: str) -> bool:
    return os.path.splitext(name)[1].lower() in SUFFIXES  # noqa: PTH122 (several times faster, for a million files)


def open_image(path: Path | BinaryIO, least_side: int) -> Image.Image:
    """The picture as a viewer shows it: upright, on white, in RGB or grey. A JPEG may come scaled down."""
    with Image.open(path) as file:
        file.draft(None, (least_side, least_side))
        image = ImageOps.exif_transpose(file)
    if image.mode.startswith(("I", "F")):  # Pillow would clip deep pixels at 255, and few use their whole range.
        values = np.nan_to_num(np.asarray(image, "float32"))
        return Image.fromarray(((values - values.min()) * 255 / max(np.ptp(values), 1e-9)).round().astype("uint8"))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "L" else image.convert("RGB")


def fitted(image: Image.Image, shape: Shape, keep: float | None = None) -> np.ndarray:
    """The whole image, stretched to `shape`; or, given `keep`, that share of its central square."""
    size, image = (shape[1], shape[0]), image.convert("L" if shape[2] == 1 else "RGB")
    if keep:
        image = ImageOps.fit(image, size, Image.Resampling.BILINEAR, bleed=(1 - keep) / 2)
    return np.asarray(image.resize(size, Image.Resampling.BILINEAR)).reshape(shape)


def sketch(image: Image.Image) -> np.ndarray:
    """`SKETCH_BYTES` that resizing and compression hardly change: the brightness, and more coarsely the colour."""
    small = image.resize((SKETCH_SIDE, SKETCH_SIDE), Image.Resampling.LANCZOS, reducing_gap=6).convert("YCbCr")
    return np.concatenate([np.asarray(small)[..., 0].ravel(), np.asarray(small.reduce(3))[..., 1:].ravel()])


def _decode(shape: Shape, keep: float | None, margin: int, path: Path) -> np.ndarray:
    try:
        return fitted(open_image(path, round(margin * max(shape[:2]) / (keep or 1))), shape, keep)
    except OSError as error:
        raise OSError(f"{path} cannot be read as an image ({error}). Replace or remove it.") from error


def image_rows(root: Path, names: Sequence[str], shape: Shape, keep: float | None = None, margin: int = 1) -> FileRows:
    """The files, as rows of `uint8` that are decoded when a batch needs them.

    A large JPEG is decoded at a reduced scale, but at no less than `margin` times the size wanted.
    """
    return FileRows(root, np.array(names, object), functools.partial(_decode, shape, keep, margin), shape)
