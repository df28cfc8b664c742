"""What an image model takes."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from keras_jump.data.images import fitted
from keras_jump.data.inputs import check_finite
from keras_jump.workflow.features.plan import Inputs
from keras_jump.workflow.reading.arrays import Array
from keras_jump.workflow.reading.image_files import EncodedImages
from keras_jump.workflow.reading.samples import Samples


@dataclasses.dataclass(frozen=True)
class ImageInputs(Inputs):
    """The shape of a sample, and the values of black and white."""

    shape: Sequence[int]
    value_range: Sequence[float]
    jpeg_margin: int = 3  # From here on, a JPEG's quick scaling hardly differs from resizing all of its pixels.
    rows_a_batch = 32

    def of(self, samples: Samples) -> Any:
        content, shape = samples.content, tuple[Any, ...](self.shape)
        if isinstance(content, EncodedImages):
            files = content.rows(shape, self.jpeg_margin)
            black, white = self.value_range
            if (black, white) == (0, 255):
                return files
            return dataclasses.replace(files, decode=lambda path: black + files.decode(path) / 255 * (white - black))
        assert isinstance(content, Array)
        if (pixels := content.pixels) is None:
            raise ValueError(f"This model takes images, and these samples have the shape {content.values.shape[1:]}.")
        check_finite(pixels, samples.ids)
        if pixels.shape[1:] != shape and pixels.dtype == "uint8":
            return np.stack([fitted(Image.fromarray(image.squeeze()), shape) for image in pixels])
        if pixels.shape[3] != shape[2]:
            raise ValueError(f"This model takes images of {shape[2]} channels, and these have {pixels.shape[3]}.")
        return pixels
