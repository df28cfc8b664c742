"""What a trained model takes. `run.json` stores it, so that `predict` reads new data as `train` read the old."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from keras_jump.data.images import fitted, image_rows
from keras_jump.data.inputs import check_finite
from keras_jump.limits import MAX_IMAGE_SIDE
from keras_jump.workflow.columns import Column
from keras_jump.workflow.samples import ImagePaths, Samples, as_pixels
from keras_jump.workflow.table_features import input_names


@dataclasses.dataclass(frozen=True)
class ModelInputs:
    """Columns, for a table; otherwise the shape of a sample, and for images the values of black and white."""

    columns: Sequence[Column] = ()
    shape: Sequence[int] = ()
    value_range: Sequence[float] | None = None
    jpeg_margin: int = 3  # From here on, a JPEG's quick scaling hardly differs from resizing all of its pixels.

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "ModelInputs":
        """For predicting, where every pixel of a JPEG is decoded, as it is by whoever calls the model directly."""
        columns = [Column(**column) for column in stored["columns"]]
        return cls(columns, stored["shape"], stored["value_range"], jpeg_margin=MAX_IMAGE_SIDE)

    def of(self, samples: Samples) -> Any:
        """A dict of columns, an array, or files that decode when they are indexed."""
        inputs, shape = samples.inputs, tuple[Any, ...](self.shape)
        if isinstance(inputs, pd.DataFrame):
            pairs = zip(input_names(self.columns), self.columns, strict=True)
            return {key: column.values(inputs[column.name]) for key, column in pairs}
        if self.value_range is None:
            if isinstance(inputs, ImagePaths) or inputs.shape[1:] != shape:
                raise ValueError(f"This model takes an .npz of samples with the shape {shape}. Pass one.")
            return inputs
        if isinstance(inputs, ImagePaths):
            files = image_rows(inputs.root, inputs.names.tolist(), shape, margin=self.jpeg_margin)
            black, white = self.value_range
            if (black, white) == (0, 255):
                return files
            return dataclasses.replace(files, decode=lambda path: black + files.decode(path) / 255 * (white - black))
        if (pixels := as_pixels(inputs)) is None:
            raise ValueError(f"This model takes images, and these samples have the shape {inputs.shape[1:]}.")
        check_finite(pixels, samples.ids)
        if pixels.shape[1:] != shape and pixels.dtype == "uint8":
            return np.stack([fitted(Image.fromarray(image.squeeze()), shape) for image in pixels])
        if pixels.shape[3] != shape[2]:
            raise ValueError(f"This model takes images of {shape[2]} channels, and these have {pixels.shape[3]}.")
        return pixels
