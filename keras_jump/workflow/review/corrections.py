"""The labels that a person has checked."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from keras_jump.workflow.reading.names import as_text, find, some
from keras_jump.workflow.reading.samples import Samples
from keras_jump.workflow.reading.table_files import read_table
from keras_jump.workflow.review import matching
from keras_jump.workflow.review.matching import GONE, spelled_as

BY_PATH = "Give each sample's `id` as labels.csv has it."
DECISION_NAMES = ("corrected_label", "corrected label", "correction", "label")
# As spreadsheets write them in their own languages.
TRUE = """true t yes y 1 1.0 wahr vrai verdadero verdadeiro vero waar prawda pravda sant sann sand tosi igaz doğru
    adevărat истина істина αληθες"""
FALSE = """false f no n 0 0.0 falsch faux falso onwaar fałsz nepravda falskt usann falsk epätosi hamis yanliş
    fals ложь хибність ψευδες"""


def corrected(samples: Samples, paths: Sequence[Path], notes: list[str]) -> tuple[Samples, np.ndarray]:
    """The samples with the files' labels, and the mask of those that were corrected or confirmed."""
    labels, confirmed = samples.labels.copy(), np.zeros(len(samples), bool)
    for path in paths:
        by_sample = pd.Series(samples.ids).map(_decisions(path, samples, notes))  # A table may list an image twice.
        places, chosen = np.flatnonzero(by_sample.notna()), by_sample.dropna().to_numpy(object)
        if (overruled := confirmed[places] & (labels[places] != chosen)).any():
            which = some(samples.ids[places[overruled]])
            notes.append(f"{path.name} overrules {overruled.sum():,} decisions of an earlier file: {which}.")
        labels[places], confirmed[places] = chosen, True
    return dataclasses.replace(samples, labels=labels), confirmed


def _decisions(path: Path, samples: Samples, notes: list[str]) -> dict[Any, str]:
    """The right label by the sample's present id, for the rows of the file that show a decision."""
    names = [name for name in pd.unique(samples.labels) if name]
    rows = _read(path, samples, names)
    rows["place"] = _places(rows, samples, path) if len(rows) else GONE
    if (rows["fingerprint"] == "").any():
        rows = _with_sources(rows, samples, path)
    rows["decided"] = rows["decided"].where(rows["decided"] != "", _edits(rows, path))
    if (rows["decided"] == "").all():
        raise ValueError(
            f"{path} corrects no label. In a copy of labels.csv, change `given_label` where it is wrong and set "
            "`is_label_issue` to False where it is right; or list `id` and `corrected_label`."
        )
    if (strange := ~rows["decided"].isin(["", *names])).any():
        raise ValueError(
            f"{path} has the label {rows['decided'][strange].iloc[0]!r}, which is not among the classes "
            f"({some(names)}). Correct it, or remove that row."
        )
    rows = _applicable(rows[rows["decided"] != ""], samples, path, notes)
    rows = rows.assign(id=samples.ids[rows["place"]]).drop_duplicates(["id", "decided"])
    if (twice := rows["id"][rows["id"].duplicated()]).size:
        raise ValueError(f"{path} gives {twice.iloc[0]} two different labels. Keep one of them.")
    return dict(zip(rows["id"], rows["decided"], strict=True))


def _read(path: Path, samples: Samples, names: list[str]) -> pd.DataFrame:
    """The file under fixed column names, with `""` for whatever it lacks."""
    own_key = [samples.key.name] if samples.key and samples.key.name.casefold() not in ("id", "row") else []
    identifiers = {"id": ["id"], "row": ["row"], "key": ["key", *own_key], "fingerprint": ["fingerprint"]}
    table = read_table(path, [name for choices in identifiers.values() for name in choices]).apply(as_text)

    def column(choices: Sequence[str]) -> pd.Series:
        name = next(filter(None, (find(choice, table.columns) for choice in choices)), None)
        return table[name].astype(object) if name else pd.Series("", table.index, object)

    rows = pd.DataFrame({name: column(choices) for name, choices in identifiers.items()})
    if (rows == "").all(axis=None):
        raise ValueError(f"{path} has no column 'id'. Its columns are: {some(table.columns, 12)}.")
    # A file that names its classes stores their numbers, and a decision may give either.
    stored = [name for own in samples.origin.class_names.values() for name in own] if samples.origin else []
    numbered = {str(number): name for number, name in enumerate(stored) if str(number) not in names}
    labels = {"given": ["given_label"], "suggested": ["predicted_label"], "source": ["source_label"]}
    for name, choices in {**labels, "decided": DECISION_NAMES}.items():
        rows[name] = spelled_as(column(choices).replace(numbered), names)
    rows = rows.assign(flag=column(["is_label_issue"]), quality=column(["label_quality"]))
    return rows[(rows["given"] != "") | (rows["decided"] != "")].drop_duplicates()


def _is_cleared(flags: pd.Series, path: Path) -> pd.Series:
    words, true, false = flags.str.casefold(), TRUE.casefold().split(), FALSE.casefold().split()
    if (strange := ~words.isin(["", *true, *false])).any():
        raise ValueError(f"{path} has {flags[strange].iloc[0]!r} under `is_label_issue`. Write True or False there.")
    return words.isin(false)


def _edits(rows: pd.DataFrame, path: Path) -> pd.Series:
    """What `given_label` decides. A copy of labels.csv lists every sample, and only the edited ones were looked at."""
    given = rows["given"]
    if (rows[["fingerprint", "suggested", "source", "decided"]] == "").all(axis=None):
        return given
    edited = (given != rows["source"]) & (rows[["fingerprint", "source"]] != "").any(axis=1)
    doubted = ~edited & (rows["suggested"] != "") & (rows["suggested"] != given)
    return given.where(edited | _is_cleared(rows["flag"].where(doubted, ""), path), "")


def _places(rows: pd.DataFrame, samples: Samples, path: Path) -> np.ndarray:
    """Each row's sample. Rows that decide nothing count too, as they show how the data has changed."""
    places, identified = np.full(len(rows), GONE), (rows["fingerprint"] != "").to_numpy()
    if identified.any():
        places[identified] = matching.by_identity(rows[identified], samples)
    if not identified.all():
        from_report = bool((rows[["fingerprint", "suggested", "source"]] != "").any(axis=None))
        places[~identified] = matching.by_name(rows[~identified], samples, path, from_report=from_report)
    if (places == GONE).all():
        remedy = "If only the data's columns or pixels differ, delete the file's `fingerprint` column."
        raise ValueError(f"None of the samples in {path} is in this data. {remedy if identified.any() else BY_PATH}")
    return places


def _with_sources(rows: pd.DataFrame, samples: Samples, path: Path) -> pd.DataFrame:
    """For rows with no fingerprint. Their numbers hold only while the data is as it was, which their labels show."""
    given, suggested, bare = rows["given"], rows["suggested"], rows["fingerprint"] == ""
    present = pd.Series(samples.labels[rows["place"]], rows.index, object).where(rows["place"] != GONE, given)
    reported = bare & (suggested != "") & (rows["source"] == "")
    quality = pd.to_numeric(rows["quality"].astype(str).str.replace(",", "."), errors="coerce")
    cleared = _is_cleared(rows["flag"].where(reported, ""), path)
    flagged = (quality < 0.5) | (quality.isna() & ~cleared)
    untouched = reported & cleared & ~flagged & (given == suggested)  # An unflagged row's prediction is its label.
    before = rows["source"].where(rows["source"] != "", given.where(untouched | (rows["decided"] != ""), ""))
    if not samples.ids_are_paths and (numbered := bare & (rows["key"] == "")).any():
        relabelled = numbered & (before != "") & (before != present) & (rows["decided"] != present)
        relabelled &= (before != rows["decided"]) | (rows["source"] != "")
        moved = ~bare & (rows["id"] != rows["place"].astype(str))
        if len(changed := rows["id"][relabelled | moved]):
            raise ValueError(
                f"The data has changed since {path} was written, as at its id {changed.iloc[0]}, "
                "and rows with no `fingerprint` cannot follow their samples. Decide again in a new run's labels.csv."
            )
    stale = untouched | (flagged & (present == suggested))  # The second: the suggestion was taken, in the data itself.
    return rows.assign(source=rows["source"].where(~reported, given.where(stale, present)))


def _applicable(rows: pd.DataFrame, samples: Samples, path: Path, notes: list[str]) -> pd.DataFrame:
    """Leaves out the decisions that the data has overtaken."""
    gone, present = rows["place"] == GONE, samples.labels[rows["place"].to_numpy(int)]
    relabelled = ~gone & (rows["source"] != "") & (rows["source"] != present) & (rows["decided"] != present)
    kept_old = relabelled & (rows["decided"] == rows["source"])
    names = rows["id"].where(rows["id"] != "", rows["key"])
    for mask, what in (
        (gone, "skipped {} decisions whose samples are no longer in the data"),
        (kept_old, "skipped {} decisions to keep a label that has since been changed in the data"),
        (relabelled & ~kept_old, "{} corrections replace a label that has since been changed in the data"),
    ):
        if mask.any():
            notes.append(f"{path.name}: {what.format(f'{mask.sum():,}')}: {some(names[mask])}.")
    return rows[~gone & ~kept_old].astype({"place": int})
