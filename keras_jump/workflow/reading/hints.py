"""What is known of the data before it is read."""

import dataclasses
from collections.abc import Sequence

from keras_jump.workflow.reading.origin import Origin

LABEL_NAMES = ("label", "labels", "class", "target", "category", "y")


@dataclasses.dataclass(frozen=True)
class Hints:
    """The user's options that bear on reading, and what a run knows already.

    Attributes:
        rows_are_samples: Whether a table is known to hold features, whatever images it names.
        needed: Columns that a table must have.
        like: How the training data was read, when this is a test set or data to predict.
        format_version: That of a run folder whose data must be read as it was then.
    """

    label_column: str | None = None
    id_column: str | None = None
    image_column: str | None = None
    ignore_columns: Sequence[str] = ()
    labels_from: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    header: bool | None = None
    rows_are_samples: bool = False
    needed: Sequence[str] = ()
    like: Origin | None = None
    format_version: int | None = None

    @property
    def expected(self) -> list[str]:
        """Names that a header may have, which tell it from a title above it."""
        names = [*self.needed] or ([self.label_column] if self.label_column else [*LABEL_NAMES])
        return [*names, *filter(None, [self.image_column])]

    def predates(self, format_version: int) -> bool:
        return self.format_version is not None and self.format_version < format_version
