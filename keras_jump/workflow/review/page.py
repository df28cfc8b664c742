"""`report.html`: one file, in which a reader sees the noise and decides on the most suspect labels."""

import base64
import dataclasses
import io
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import pandas as pd
from PIL import Image

from keras_jump.data.files import decoders
from keras_jump.workflow.reading.samples import View
from keras_jump.workflow.review.spreadsheet import escaped
from keras_jump.workflow.scoring import Scores

# The page holds this many of the most suspect samples, so that it stays quick for a set of any size.
MOST_SHOWN, SHOWN_OF_EACH_CLASS, UNFLAGGED_SHOWN = 2000, 10, 24
MOST_CLASSES, MOST_PAIRS, MOST_IN_MATRIX = 200, 12, 16
CURVES = {"loss": "Loss on trusted samples", "trusted": "Share of samples trusted", "val_accuracy": "Test accuracy"}
IDENTIFYING = ["key", "fingerprint", "source_label"]  # The report's columns that the download repeats.


@dataclasses.dataclass(frozen=True)
class Page:
    """What the page shows.

    Attributes:
        report: The label report, most suspect first. Its index is what `view` takes.
        confirmed: The ids whose labels the reader has settled before.
        facts: How the run was set up, by heading.
        run_id: Under which the browser remembers the reader's decisions.
        held_out: How good the model is on samples that it did not train on.
    """

    title: str
    report: pd.DataFrame
    view: Callable[[int], View]
    class_names: Sequence[str]
    noise_rate: float
    test_accuracy: float | None
    history: Mapping[str, Sequence[float]]
    confirmed: Sequence[Any]
    facts: Mapping[str, str]
    notes: Sequence[str]
    run_id: str
    held_out: Scores | None = None

    def write(self, path: Path) -> None:
        flagged = self.report[self.report["is_label_issue"]]
        pairs = flagged.groupby(["given_label", "predicted_label"]).size().sort_values(ascending=False, kind="stable")
        environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__, ""), autoescape=True)
        page = environment.get_template("page.html").render(
            page=self,
            flagged=len(flagged),
            classes=self._classes().head(MOST_CLASSES),
            pairs=pairs.head(MOST_PAIRS),
            matrix=pairs.to_dict() if len(self.class_names) <= MOST_IN_MATRIX else None,
            curves=[_curve(title, self.history[key]) for key, title in CURVES.items() if key in self.history],
            data=self._gallery(len(flagged)),
        )
        path.write_text(page, "utf-8")

    def _classes(self) -> pd.DataFrame:
        groups = self.report.groupby("given_label")
        table = groups.agg(samples=("id", "size"), flagged=("is_label_issue", "sum"), right=("label_quality", "mean"))
        return table.sort_values("right", kind="stable")

    def _gallery(self, flagged: int) -> dict[str, Any]:
        report, place = self.report, np.arange(len(self.report))
        # Each class gets a few places however it ranks, so that filtering by it shows its worst.
        among_its_worst = (report.groupby("given_label").cumcount() < SHOWN_OF_EACH_CLASS) & report["is_label_issue"]
        chosen = (place < min(MOST_SHOWN, flagged + UNFLAGGED_SHOWN)) | among_its_worst
        shown = report[chosen & ~report["id"].isin(self.confirmed)].head(2 * MOST_SHOWN)
        identifying = ["id", *report.columns.intersection(IDENTIFYING)]
        number_of = pd.Index(self.class_names).get_indexer
        items = pd.DataFrame(
            {
                "id": shown["id"].astype(str),
                "cells": _cells(shown, identifying),
                "given": number_of(pd.Index(shown["given_label"])),
                "suggested": number_of(pd.Index(shown["predicted_label"])),
                "quality": shown["label_quality"].round(3),
                "view": list(decoders().map(lambda row: _embedded(self.view(row)), shown.index)),
            }
        )
        settled = report[report["id"].isin(self.confirmed)]
        return {
            "run": self.run_id,
            "flagged": flagged,
            "classes": list(self.class_names),
            "csvClasses": escaped(pd.Series(self.class_names)).tolist(),
            "items": items.to_dict("records"),
            "columns": identifying,
            "settled": list(zip(_cells(settled, identifying), escaped(settled["given_label"]), strict=True)),
        }


def _cells(rows: pd.DataFrame, columns: list[str]) -> list[tuple[str, ...]]:
    return list(zip(*(escaped(rows[column]) for column in columns), strict=True))


def _embedded(view: View) -> Any:
    if not isinstance(view, Image.Image):
        return view
    tiny, encoded = max(view.size) <= 32, io.BytesIO()  # JPEG would blur the few pixels that these have.
    view.save(encoded, kind := "png" if tiny else "jpeg", quality=75)
    return f"data:image/{kind};base64,{base64.b64encode(encoded.getvalue()).decode()}"


def _curve(title: str, values: Sequence[float]) -> dict[str, Any]:
    """A line in a box of 100 by 100."""
    low, high = min(values), max(values)
    heights = 100 - 100 * (np.asarray(values) - low) / (high - low) if high > low else np.full(len(values), 50)
    points = " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(np.linspace(0, 100, len(values)), heights, strict=True))
    form = "{:.2f}" if title == CURVES["loss"] else "{:.1%}"
    return {"title": title, "points": points, "low": form.format(low), "high": form.format(high), "epochs": len(values)}
