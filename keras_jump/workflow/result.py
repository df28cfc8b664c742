"""What `train` returns."""

import dataclasses
import html
import math
from pathlib import Path
from typing import Any, Self

import pandas as pd

from keras_jump.workflow.review.spreadsheet import QUOTE
from keras_jump.workflow.scoring import NOT_MEASURED, Scores

TEXT_COLUMNS = ("id", "given_label", "predicted_label", "key", "source_label", "text", "duplicate_of")
UNSEEN = "It cannot see mistakes that follow a pattern, as it learns those. There may be more."


@dataclasses.dataclass(frozen=True)
class Result:
    """What `train` found.

    Attributes:
        samples: Those with a label.
        test_accuracy: `None` without a test set.
        held_out: The model's scores on training samples that were kept from it, if any were.
        duplicates: The training samples that are copies of an earlier one.
        conflicts: Those, originals included, whose copies have different labels.
        outliers: Those that seem to belong to no class.
        test_flagged: The test labels that are flagged.
        leaked: The test samples that are copies of training samples.
        test_accuracy_without_leaks: On the other test samples, if there are any.
    """

    folder: Path
    class_names: list[str]
    samples: int
    flagged: int
    noise_rate: float
    test_accuracy: float | None
    held_out: Scores | None = None
    duplicates: int = 0
    conflicts: int = 0
    outliers: int = 0
    test_flagged: int = 0
    leaked: int = 0
    test_accuracy_without_leaks: float | None = None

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
        return self._table("labels.csv")

    def test_report(self) -> pd.DataFrame:
        """`test_labels.csv` likewise."""
        if not (self.folder / "test_labels.csv").exists():
            raise FileNotFoundError(f"{self.folder} has no test_labels.csv. Train with a test set to get one.")
        return self._table("test_labels.csv")

    def _table(self, name: str) -> pd.DataFrame:
        text = dict.fromkeys(TEXT_COLUMNS, lambda cell: cell.removeprefix(QUOTE))
        report = pd.read_csv(self.folder / name, converters=text)
        for column in report.columns.intersection(["id", "duplicate_of"]):
            ids = report[column].replace("", None)
            if report["id"].astype(str).str.isdigit().all() and ids.dropna().astype(str).str.isdigit().all():
                ids = pd.to_numeric(ids).astype(int if column == "id" else "Int64")
            report[column] = ids
        return report

    def __str__(self) -> str:
        seen = "" if math.isnan(self.noise_rate) else f" The model can see about {self.noise_rate:.1%} to be wrong."
        lines = [f"Flagged {self.flagged:,} of {self.samples:,} labels.{seen}", *([UNSEEN] if seen else [])]
        if self.duplicates:
            disputed = f" Samples whose copies have another label: {self.conflicts:,}." if self.conflicts else ""
            lines.append(f"Copies of other samples: {self.duplicates:,}.{disputed}")
        if self.outliers:
            lines.append(f"Samples that may be off-topic: {self.outliers:,}.")
        if self.held_out:
            lines += self.held_out.lines()
        if self.test_accuracy is not None:
            lines += [f"Test accuracy: {self.test_accuracy:.1%}", *self._on_test()]
        elif not self.held_out:
            lines.append(NOT_MEASURED)
        return "\n".join(lines)

    def _on_test(self) -> list[str]:
        """What makes the test accuracy misleading."""
        rest = self.test_accuracy_without_leaks
        without = "That is all of them." if rest is None else f"Without them the accuracy is {rest:.1%}."
        lines = [f"Test samples that are also in training: {self.leaked:,}. {without}"] if self.leaked else []
        return lines + ([f"Test labels flagged: {self.test_flagged:,}."] if self.test_flagged else [])

    def _repr_html_(self) -> str:
        """For a notebook: the summary, and the most suspect labels."""
        suspects = self.label_report().head(10).drop(columns=["fingerprint", "source_label"], errors="ignore")
        return f"<p>{'<br>'.join(map(html.escape, str(self).splitlines()))}</p>{suspects.to_html(index=False)}"
