"""`report.html`: the page on which a reader sees the noise and decides on the most suspect labels."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import pandas as pd

from keras_jump.workflow.reading.samples import View
from keras_jump.workflow.review import gallery, views
from keras_jump.workflow.scoring import Scores

MOST_HELD = 2000  # The page itself holds this many views, so that it stays quick for a set of any size.
MOST_CLASSES, MOST_PAIRS, MOST_IN_MATRIX = 200, 12, 16
CURVES = {"loss": "Loss on trusted samples", "trusted": "Share of samples trusted", "val_accuracy": "Test accuracy"}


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
            data=self._gallery(path.parent),
        )
        path.write_text(page, "utf-8")

    def _classes(self) -> pd.DataFrame:
        groups = self.report.groupby("given_label")
        table = groups.agg(samples=("id", "size"), flagged=("is_label_issue", "sum"), right=("label_quality", "mean"))
        return table.sort_values("right", kind="stable")

    def _gallery(self, folder: Path) -> dict[str, Any]:
        cards = gallery.cards(self.report, self.confirmed, None, MOST_HELD)
        cards = cards.assign(place=cards["id"].astype(str), link=None)
        wanted = [
            views.Wanted(functools.partial(lambda row, side: self.view(row), row), held, False)
            for row, held in zip(cards["row"], cards["held"], strict=True)
        ]
        return views.write(wanted, folder, max(1, MOST_HELD / len(cards))) | {
            "run": self.run_id,
            "title": self.title,
            "classes": list(self.class_names),
            "sourceClasses": self.report.get("source_label", self.report["given_label"]).unique().tolist(),
            "identifying": list(cards.columns.intersection(gallery.IDENTIFYING)),
            "formula": r"^(?=['=+\-@\t\r])(?![+-]?\d+$)",
            "settled": cards["uid"][cards["earlier"].notna()].tolist(),
            "items": gallery.packed(cards),
        }


def _curve(title: str, values: Sequence[float]) -> dict[str, Any]:
    """A line in a box of 100 by 100."""
    low, high = min(values), max(values)
    heights = 100 - 100 * (np.asarray(values) - low) / (high - low) if high > low else np.full(len(values), 50)
    points = " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(np.linspace(0, 100, len(values)), heights, strict=True))
    form = "{:.2f}" if title == CURVES["loss"] else "{:.1%}"
    return {"title": title, "points": points, "low": form.format(low), "high": form.format(high), "epochs": len(values)}
