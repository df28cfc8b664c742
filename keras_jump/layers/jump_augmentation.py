"""The paper's weak, strong and blended views of an image."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_jump.backend import Tensor
from keras_jump.layers import image_ops
from keras_jump.system.limits import MAX_IMAGE_SIDE, check_limit

VIEWS = ("weak", "strong", "blended")
SLOTS = 32  # The 16 operations, each applied with probability one half.


@keras.saving.register_keras_serializable(package="keras_jump")
class JumpAugmentation(keras.Layer):
    """Augments each image of a batch with draws of its own, during training only.

    The weak view flips, pads by reflection with an eighth of the side, and crops. The
    strong view is an independent weak view, two RandAugment operations and a grey square.
    The blended view mixes the two, with the larger share for the weak one.

    Args:
        view: `"weak"`, `"strong"` or `"blended"`.
        magnitude: Levels are drawn from 1 to `magnitude - 1`, out of 10. The paper uses 5
            for CIFAR-10, and 10 for CIFAR-100 and large images.
        value_range: The values of black and white. `None` means 0 to 255, or, in a
            `JumpTeacher`, the range of the training images.
        flip: Whether the views may mirror the image.
        seed: Makes the draws repeatable.

    Input shape: `(batch, height, width, 1 or 3)` or `(batch, height, width)`. The output has the same.

    Example:

    ```python
    views = JumpAugmentation("blended", value_range=(0, 1))(images, training=True)
    ```
    """

    def __init__(
        self,
        view: str = "blended",
        *,
        magnitude: int = 5,
        value_range: tuple[float, float] | None = None,
        flip: bool = True,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{"dtype": "float32", **kwargs})
        if view not in VIEWS:
            raise ValueError(f"`view` must be one of {VIEWS}. Received: view={view!r}")
        if not 2 <= magnitude <= 10:
            raise ValueError(f"`magnitude` must be from 2 to 10. Received: magnitude={magnitude!r}")
        if value_range is not None and not value_range[0] < value_range[1]:
            raise ValueError(f"`value_range` must be (black, white). Received: value_range={value_range!r}")
        self.view, self.magnitude, self.value_range, self.seed = view, magnitude, value_range, seed
        self.flip = flip
        self.generator = keras.random.SeedGenerator(seed)

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        is_image = len(input_shape) == 3 or (len(input_shape) == 4 and input_shape[3] in (1, 3))
        if not is_image or None in input_shape[1:]:
            raise ValueError(
                "Augmentation needs images of one size, as (batch, height, width, 1 or 3). "
                f"Leave `augment` off for other data. Received inputs of shape {input_shape}"
            )
        check_limit("The image side", max(s or 0 for s in input_shape[1:3]), MAX_IMAGE_SIDE, "Resize the images.")

    def call(self, images: Tensor, training: bool = False) -> Tensor:
        return self.augment(images) if training else images

    def augment(self, images: Tensor, value_range: Tensor | None = None, weak_only: Tensor = False) -> Tensor:
        """Draws the views. `value_range` stands in for a missing one, and both may be tensors."""
        if len(images.shape) == 3:
            return self.augment(images[..., None], value_range, weak_only)[..., 0]
        images = ops.cast(images, "float32")
        weak = self._flip_and_crop(images)
        if self.view == "weak":
            return weak
        limits = self.value_range or ((0.0, 255.0) if value_range is None else value_range)
        black, unit = limits[0], (limits[1] - limits[0]) / 255
        strong = ops.clip((self._flip_and_crop(images) - black) / unit, 0, 255)
        strong = self._apply_one_op(self._apply_one_op(strong))
        centre = self._uniform(2, ops.shape(images)[0], 1, 1, 1)
        strong = image_ops.cut_out(strong, int(0.15 * min(images.shape[1:3])), centre[0], centre[1]) * unit + black
        share = 1.0
        if self.view == "blended":
            beta = ops.sort(self._uniform(9))[4]  # The median of nine uniform draws is Beta(5, 5).
            share = ops.minimum(beta, 1 - beta)
        return weak + ops.where(weak_only, 0.0, share) * (strong - weak)

    @staticmethod
    def range_of(images: np.ndarray) -> tuple[float, float]:
        """The usual range that some images fit in or, if they were standardised, their own."""
        low, high = float(images.min()), float(images.max())
        usual = ((0.0, 1.0), (-1.0, 1.0), (0.0, 255.0))
        return next(((black, white) for black, white in usual if black <= low and high <= white), (low, high))

    def _uniform(self, *shape: Tensor) -> Tensor:
        return keras.random.uniform(shape, dtype="float32", seed=self.generator)

    def _flip_and_crop(self, images: Tensor) -> Tensor:
        def positions(size: int, draw: Tensor) -> Tensor:
            padding = min(round(size / 8), size - 1)
            offset = ops.cast(draw * (2 * padding + 1), "int32") - padding
            return size - 1 - ops.abs(size - 1 - ops.abs(ops.arange(size, dtype="int32") + offset))

        _, height, width, _ = images.shape
        draws = self._uniform(3, ops.shape(images)[0], 1)
        rows, columns = positions(height, draws[0]), positions(width, draws[1])
        columns = ops.where(draws[2] < 0.5 * self.flip, width - 1 - columns, columns)
        return image_ops.pick_pixels(images, rows[:, :, None], columns[:, None, :])

    def _apply_one_op(self, images: Tensor) -> Tensor:
        """Deals the images at random into equal groups, one for each slot.

        Shapes stay static, yet an operation is computed only for the images that drew it.
        """
        count, (height, width, channels) = ops.shape(images)[0], images.shape[1:]
        group = (count + SLOTS - 1) // SLOTS
        seat_of = ops.cast(ops.argsort(self._uniform(SLOTS * group)), "int32")
        seated = ops.take(images, ops.argsort(seat_of)[: 16 * group] % count, axis=0)
        seated = ops.reshape(seated, (16, group, height, width, channels))
        draws = self._uniform(4, 16, group, 1, 1, 1)
        level = (1 + ops.floor(draws[0] * (self.magnitude - 1))) / 10
        signed = ops.where(draws[1] < 0.5, -level, level)
        factor = 0.1 + 1.8 * level

        def geometric(slot: int, scale: float) -> Tensor:
            chosen = ops.reshape(ops.equal(ops.arange(11, 16), slot), (5, 1, 1, 1, 1))
            return ops.reshape(ops.where(chosen, scale * signed[11:], 0.0), (-1, 1, 1, 1))

        changed = [
            image_ops.autocontrast(seated[0]),
            image_ops.equalize(seated[1]),
            255 - seated[2],
            image_ops.brightness(seated[3], factor[3]),
            image_ops.colour(seated[4], factor[4]),
            image_ops.contrast(seated[5], factor[5]),
            image_ops.sharpness(seated[6], factor[6]),
            image_ops.cut_out(seated[7], ops.floor(0.1 * level[7] * min(height, width)), draws[2, 7], draws[3, 7]),
            image_ops.posterize(seated[8], 4 + ops.floor(4 * level[8])),
            image_ops.solarize(seated[9], 256 - ops.floor(256 * level[9])),
            image_ops.solarize(ops.clip(seated[10] + ops.round(110 * signed[10]), 0, 255), 128),
            image_ops.warp(
                ops.reshape(seated[11:], (-1, height, width, channels)),
                angle=geometric(11, math.radians(30)),
                shear=(geometric(12, 0.1), geometric(13, 0.1)),
                shift=(ops.trunc(geometric(14, 0.05 * width)), ops.trunc(geometric(15, 0.05 * height))),
            ),
        ]
        seat_of = seat_of[:count]
        source = ops.where(seat_of < 16 * group, seat_of, 16 * group + ops.arange(count, dtype="int32"))
        return ops.take(ops.concatenate([*changed, images]), source, axis=0)

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        names = ("view", "magnitude", "value_range", "flip", "seed")
        return {**super().get_config(), **{name: getattr(self, name) for name in names}}
