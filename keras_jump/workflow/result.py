"""What `train` returns."""

import dataclasses
import html
import math
from pathlib import Path
from typing import Any, Self

import pandas as pd

from keras_jump.workflow.review.spreadsheet import QUOTE
from keras_jump.workflow.scoring import NOT_MEASURED, Scores

TEXT_COLUMNS = ("id", "given_label", "predicted_label", "key", "source_label", "text")
UNSEEN = "It cannot see mistakes that follow a pattern, as it learns those. There may be more."


@dataclasses.dataclass(frozen=True)
class Result:
    """What `train` found.

    Attributes:
        samples: Those with a label.
        test_accuracy: `None` without a test set.
        held_out: The model's scores on training samples that were kept from it, if any were.
    """

    folder: Path
    class_names: list[str]
    samples: int
    flagged: int
    noise_rate: float
    test_accuracy: float | None
    held_out: Scores | None = None

    @classmethod
    def from_stored(cls, folder: Path, stored: dict[str, Any]) -> Self:
        result = cls(folder, **stored)
        return dataclasses.replace(result, held_out=Scores(**stored["held_out"])) if result.held_out else result

    def stored(self) -> dict[str, Any]:
        return {name: value for name, value in dataclasses.asdict(self).items() if name != "folder"}

    @property
    def held_out_accuracy(self) -> float | None:
        return self.held_out.accuracy if self.held_out else None

    def label_report(self) -> pd.DataFrame:
        """`labels.csv` as a data frame, with the labels as strings."""
        text = dict.fromkeys(TEXT_COLUMNS, lambda cell: cell.removeprefix(QUOTE))
        report = pd.read_csv(self.folder / "labels.csv", converters=text)
        return report.astype({"id": int}) if report["id"].str.isdigit().all() else report

    def __str__(self) -> str:
        seen = "" if math.isnan(self.noise_rate) else f" The model can see about {self.noise_rate:.1%} to be wrong."
        lines = [f"Flagged {self.flagged:,} of {self.samples:,} labels.{seen}", *([UNSEEN] if seen else [])]
        if self.held_out:
            lines += self.held_out.lines()
        if self.test_accuracy is not None:
            lines.append(f"Test accuracy: {self.test_accuracy:.1%}")
        elif not self.held_out:
            lines.append(NOT_MEASURED)
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        """For a notebook: the summary, and the most suspect labels."""
        suspects = self.label_report().head(10).drop(columns=["fingerprint", "source_label"], errors="ignore")
        return f"<p>{'<br>'.join(map(html.escape, str(self).splitlines()))}</p>{suspects.to_html(index=False)}"
