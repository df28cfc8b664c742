"""`report.html`: the page on which a reader sees the noise and decides on the most suspect labels."""

import dataclasses
import functools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2
import numpy as np
import pandas as pd

from keras_jump.workflow.reading.samples import Samples
from keras_jump.workflow.result import Result
from keras_jump.workflow.review import gallery, views
from keras_jump.workflow.review.spreadsheet import FORMULA

MOST_HELD = 2000  # The page itself holds this many views, so that it stays quick for a set of any size.
MOST_CLASSES, MOST_PAIRS, MOST_IN_MATRIX = 200, 12, 16
BROWSERS_SHOW = (".avif", ".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".png", ".webp")
CURVES = {"loss": "Loss on trusted samples", "trusted": "Share of samples trusted", "val_accuracy": "Test accuracy"}


@dataclasses.dataclass(frozen=True)
class Page:
    """What the page shows.

    Attributes:
        parts: The training samples, and then any test samples.
        facts: How the run was set up, by heading.
        run_id: Under which the browser remembers the reader's decisions.
    """

    title: str
    result: Result
    parts: Sequence[gallery.Part]
    history: Mapping[str, Sequence[float]]
    facts: Mapping[str, str]
    notes: Sequence[str]
    run_id: str

    @property
    def report(self) -> pd.DataFrame:
        return self.parts[0].report

    def write(self, path: Path) -> None:
        flagged = self.report[self.report["is_label_issue"]]
        pairs = flagged.groupby(["given_label", "predicted_label"]).size().sort_values(ascending=False, kind="stable")
        environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__, ""), autoescape=True)
        page = environment.get_template("page.html").render(
            page=self,
            result=self.result,
            most_copies=gallery.MOST_COPIES,
            classes=self._classes().head(MOST_CLASSES),
            pairs=pairs.head(MOST_PAIRS),
            matrix=pairs.to_dict() if len(self.result.class_names) <= MOST_IN_MATRIX else None,
            curves=[_curve(title, self.history[key]) for key, title in CURVES.items() if key in self.history],
            data=self._gallery(path.parent),
        )
        path.write_text(page, "utf-8")

    def _classes(self) -> pd.DataFrame:
        groups = self.report.groupby("given_label")
        table = groups.agg(samples=("id", "size"), flagged=("is_label_issue", "sum"), right=("label_quality", "mean"))
        return table.sort_values("right", kind="stable")

    def _gallery(self, folder: Path) -> dict[str, Any]:
        cards, sources = gallery.cards(self.parts, MOST_HELD), gallery.sources(self.parts)
        cards, wanted = cards.assign(place="", link=None), {}
        for number, samples in enumerate(sources):
            if samples and len(own := cards[cards["source"] == number]):
                rows, prefix = own["row"].to_numpy(), "test set: " * (number > 1)
                links = [_link(samples.content.file(row), folder) for row in rows]
                cards.loc[own.index, "place"] = [prefix + place for place in _places(samples, rows)]
                cards.loc[own.index, "link"] = links
                for card, row, held, link in zip(own.index, rows, own["held"], links, strict=True):
                    wanted[card] = views.Wanted(functools.partial(samples.content.view, row), held, link is not None)
        return views.write([wanted[card] for card in cards.index], folder, max(1, MOST_HELD / len(cards))) | {
            "run": self.run_id,
            "title": self.title,
            "classes": self.result.class_names,
            "sourceClasses": self.report["source_label"].unique().tolist(),
            "identifying": list(cards.columns.intersection(gallery.IDENTIFYING)),
            "formula": FORMULA,
            "settled": cards["uid"][cards["earlier"].notna()].tolist(),
            "items": gallery.packed(cards),
        }


def _places(samples: Samples, rows: np.ndarray) -> list[str]:
    """Where the user finds each sample: its path, or its row as a spreadsheet numbers it, and its key."""
    if samples.ids_are_paths:
        return samples.ids[rows].tolist()
    if samples.origin and samples.origin.skips:
        places = [f"row {row + 1} of {file}" for file, row in samples.origin.in_files(samples.rows[rows]).to_numpy()]
    else:
        places = [f"position {number}" for number in samples.ids[rows]]
    if key := samples.key:
        return [f"{key.name} {value}, {place}" for value, place in zip(key.values[rows], places, strict=True)]
    return places


def _link(file: Path | None, folder: Path) -> str | None:
    """Relative, so that it holds when the run and the data are moved together."""
    if file is None or file.suffix.lower() not in BROWSERS_SHOW:
        return None
    try:
        return quote(os.fsencode(file.resolve().relative_to(folder.resolve(), walk_up=True).as_posix()))
    except ValueError:  # It is on another drive.
        return file.resolve().as_uri()


def _curve(title: str, values: Sequence[float]) -> dict[str, Any]:
    """A line in a box of 100 by 100."""
    low, high = min(values), max(values)
    heights = 100 - 100 * (np.asarray(values) - low) / (high - low) if high > low else np.full(len(values), 50)
    points = " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(np.linspace(0, 100, len(values)), heights, strict=True))
    form = "{:.2f}" if title == CURVES["loss"] else "{:.1%}"
    return {"title": title, "points": points, "low": form.format(low), "high": form.format(high), "epochs": len(values)}
