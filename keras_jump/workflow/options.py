"""What the user may choose for `train`."""

import dataclasses
from collections.abc import Sequence

from keras_jump.settings import resolve
from keras_jump.system.limits import MAX_IMAGE_SIDE, check_limit
from keras_jump.workflow.reading.hints import Hints

AUGMENTATIONS = ("none", "shift", "weak", "blended")
LABEL_SOURCES = ("folders", "names", "table")


@dataclasses.dataclass(frozen=True)
class Options:
    """The choices of `train` that decide its result. `None` leaves one to the data."""

    label_column: str | None = None
    id_column: str | None = None
    image_column: str | None = None
    labels_from: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    header: bool | None = None
    text_columns: Sequence[str] = ()
    ignore_columns: Sequence[str] = ()
    keep_columns: Sequence[str] = ()
    backbone: str | None = None
    fine_tune: bool = False
    image_size: int | None = None
    augment: str | None = None
    preset: str = "default"
    epochs: int | None = None
    batch_size: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if self.augment not in (None, *AUGMENTATIONS):
            raise ValueError(f"`augment` must be one of {AUGMENTATIONS}. Received: augment={self.augment!r}")
        if self.labels_from not in (None, *LABEL_SOURCES):
            raise ValueError(
                f"`labels_from` must be one of {LABEL_SOURCES}. Received: labels_from={self.labels_from!r}"
            )
        for name, least in {"epochs": 1, "batch_size": 1, "image_size": 8, "seed": 0}.items():
            if (value := getattr(self, name)) is not None and value < least:
                raise ValueError(f"`{name}` must be {least} or more. Received: {name}={value}")
        check_limit("The image size", self.image_size or 0, MAX_IMAGE_SIDE, "Choose a smaller one.")
        resolve(self.preset, 2)

    def hints(self, format_version: int | None = None) -> Hints:
        """Those that bear on reading. Whoever names a column to learn from does not mean the table's images."""
        shared = {name: value for name, value in vars(self).items() if name in Hints.__dataclass_fields__}
        are_rows = bool(self.text_columns or self.keep_columns)
        return Hints(**shared, rows_are_samples=are_rows, format_version=format_version)
