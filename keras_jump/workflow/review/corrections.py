"""The labels that a person has checked."""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from keras_jump.workflow.checking.identities import identity_columns
from keras_jump.workflow.checking.labels import NO_LABEL
from keras_jump.workflow.reading.names import as_text, find, plain, respelled, some
from keras_jump.workflow.reading.samples import Samples
from keras_jump.workflow.reading.table_files import read_table
from keras_jump.workflow.review import matching
from keras_jump.workflow.review.matching import GONE, spelled_as

type Files = Sequence[tuple[Path, pd.DataFrame]]
TEST = "test"  # In the column `split`.
BY_PATH = "Give each sample's `id` as labels.csv has it."
REMOVED = " (removed)"  # Stands for the label of a sample to leave out. No class's name starts with a space.
DECISION_NAMES = ("corrected_label", "correction", "label")
MARKS = ("is_label_issue", "remove", "new_class")
# As spreadsheets write them in their own languages.
TRUE = """true t yes y 1 1.0 wahr vrai verdadero verdadeiro vero waar prawda pravda sant sann sand tosi igaz doğru
    adevărat истина істина αληθες"""
FALSE = """false f no n 0 0.0 falsch faux falso onwaar fałsz nepravda falskt usann falsk epätosi hamis yanliş
    fals ложь хибність ψευδες"""


def as_paths(files: str | Path | Sequence[str | Path]) -> list[Path]:
    return [Path(path) for path in ([files] if isinstance(files, str | Path) else files)]


def read_all(paths: Sequence[Path], samples: Samples) -> Files:
    names = [name for choices in _identifiers(samples).values() for name in choices]
    return [(path, read_table(path, names)) for path in paths]


def by_split(files: Files, samples: Samples, test: Samples | None, notes: list[str]) -> tuple[Files, Files]:
    """The files' rows on training samples, and on test samples: those that say so, or name an image of only that."""
    for_training, for_test = [], []
    test_paths = list(set(test.ids) - set(samples.ids)) if files and test and test.ids_are_paths else []
    for path, table in files:
        is_test = _column(table, ["split"]).map(plain) == TEST
        if test_paths:
            is_test |= spelled_as(_column(table, ["id"]), [*test_paths, *samples.ids]).isin(test_paths)
        if is_test.any() and not test:
            notes.append(f"{path.name}: skipped {is_test.sum():,} rows on test samples, as the data has none.")
        for_test += [(path, table[is_test])] if test and is_test.any() else []
        for_training += [] if is_test.any() and is_test.all() else [(path, table[~is_test])]
    return for_training, for_test


def corrected(
    samples: Samples, tables: Files, notes: list[str], classes: Sequence[str] = ()
) -> tuple[Samples, np.ndarray]:
    """The samples with the files' labels or `REMOVED`, and the mask of those that were decided on.

    Besides their own, they may be given these `classes`.
    """
    labels, confirmed = samples.labels.copy(), np.zeros(len(samples), bool)
    known = [name for name in dict.fromkeys([*classes, *pd.unique(samples.labels)]) if name]
    files = [(path, _understood(table, path, samples, known)) for path, table in tables]
    new = _new_classes(files, known, notes)
    for path, rows in files:
        decisions = _decisions(_with_spelling(rows, new), path, samples, known + new, notes)
        by_sample = pd.Series(samples.ids).map(decisions)  # A table may list an image twice.
        places, chosen = np.flatnonzero(by_sample.notna()), by_sample.dropna().to_numpy(object)
        if (overruled := confirmed[places] & (labels[places] != chosen)).any():
            which = some(samples.ids[places[overruled]])
            notes.append(f"{path.name} overrules {overruled.sum():,} decisions of an earlier file: {which}.")
        labels[places], confirmed[places] = chosen, True
    return dataclasses.replace(samples, labels=labels), confirmed


def suggestions(samples: Samples, report: Path) -> np.ndarray:
    """The label that labels.csv suggests for each sample that it flags, if that is still as it was; or else `""`."""
    (_, table), *_ = read_all([report], samples)
    rows = _understood(table, report, samples, [name for name in pd.unique(samples.labels) if name])
    rows = rows.assign(place=_places(rows, samples, report), flagged=_say(True, rows, "is_label_issue", report))
    rows = rows[rows["flagged"] & (rows["place"] != GONE)]
    rows = rows[samples.labels[rows["place"]] == rows["source"].where(rows["source"] != "", rows["given"])]
    labels = np.full(len(samples), "", object)
    labels[rows["place"]] = rows["suggested"]
    return labels


def as_table(samples: Samples) -> pd.DataFrame:
    """A corrections file that gives these samples the labels that they have."""
    removed = samples.labels == REMOVED
    table = pd.DataFrame({"id": samples.ids, "corrected_label": np.where(removed, "", samples.labels)})
    return table.join(identity_columns(samples)).assign(remove=removed)


def _new_classes(files: Files, known: list[str], notes: list[str]) -> list[str]:
    """Those that a file marks as new, so that a slip never becomes one."""
    marked = []
    for path, rows in files:
        labels = rows["decided"].where(rows["decided"] != "", rows["given"])[_say(True, rows, "new_class", path)]
        marked += [label for label in labels if label not in ("", REMOVED, *known)]
    new = list(respelled(pd.Series(marked, dtype=object)).unique())
    if reserved := [name for name in new if plain(name) in NO_LABEL]:
        raise ValueError(f"{reserved[0]!r} means no label, so it cannot be a new class. Give it another name.")
    if new:
        notes.append(f"New classes: {some(map(repr, new))}.")
    return new


def _with_spelling(rows: pd.DataFrame, new: list[str]) -> pd.DataFrame:
    spelling, labels = {plain(name): name for name in new}, rows[["given", "decided"]]
    used = set(labels.to_numpy().ravel()) - {REMOVED}
    return rows.assign(**labels.replace({name: spelling[plain(name)] for name in used if plain(name) in spelling}))


def _decisions(rows: pd.DataFrame, path: Path, samples: Samples, names: list[str], notes: list[str]) -> dict[Any, str]:
    """The right label by the sample's present id, for the rows of the file that show a decision."""
    rows["place"] = _places(rows, samples, path) if len(rows) else GONE
    if (rows["fingerprint"] == "").any():
        rows = _with_sources(rows, samples, path)
    rows["decided"] = rows["decided"].where(rows["decided"] != "", _edits(rows, path))
    if (rows["decided"] == "").all():
        raise ValueError(
            f"{path} corrects no label. In a copy of labels.csv, change `given_label` where it is wrong and set "
            "`is_label_issue` to False where it is right; or list `id` and `corrected_label`."
        )
    if (strange := ~rows["decided"].isin(["", REMOVED, *names])).any():
        raise ValueError(
            f"{path} has the label {rows['decided'][strange].iloc[0]!r}, which is not among the classes "
            f"({some(names)}). Correct it. If it is meant as a new class, write true in a column `new_class`."
        )
    rows = _applicable(rows[rows["decided"] != ""], samples, path, notes)
    rows = rows.assign(id=samples.ids[rows["place"]]).drop_duplicates(["id", "decided"])
    if (twice := rows["id"][rows["id"].duplicated()]).size:
        raise ValueError(f"{path} gives {twice.iloc[0]} two different labels, or removes it too. Keep one of them.")
    return dict(zip(rows["id"], rows["decided"], strict=True))


def _identifiers(samples: Samples) -> dict[str, list[str]]:
    own_key = [samples.key.name] if samples.key and samples.key.name.casefold() not in ("id", "row") else []
    return {"id": ["id"], "row": ["row"], "key": ["key", *own_key], "fingerprint": ["fingerprint"]}


def _column(table: pd.DataFrame, choices: Sequence[str]) -> pd.Series:
    """The first of these that the table has, as text, or else `""` in every row."""
    spellings = (spelling for choice in choices for spelling in (choice, choice.replace("_", " ")))
    name = next(filter(None, (find(spelling, table.columns) for spelling in spellings)), None)
    return as_text(table[name]).astype(object) if name else pd.Series("", table.index, object)


def _understood(table: pd.DataFrame, path: Path, samples: Samples, names: list[str]) -> pd.DataFrame:
    """The file under fixed column names, with `""` for whatever it lacks."""
    identifiers, column = _identifiers(samples), functools.partial(_column, table)
    rows = pd.DataFrame({name: column(choices) for name, choices in identifiers.items()})
    if (rows == "").all(axis=None):
        raise ValueError(f"{path} has no column 'id'. Its columns are: {some(table.columns, 12)}.")
    # A file that names its classes stores their numbers, and a decision may give either.
    stored = [name for own in samples.origin.class_names.values() for name in own] if samples.origin else []
    numbered = {str(number): name for number, name in enumerate(stored) if str(number) not in names}
    labels = {"given": ["given_label"], "suggested": ["predicted_label"], "source": ["source_label"]}
    for name, choices in {**labels, "decided": DECISION_NAMES}.items():
        rows[name] = spelled_as(column(choices).replace(numbered), names)
    if (rows[list(labels)] == "").all(axis=None) and (rows["decided"] == "").all():
        ours = (*MARKS, "split", *identifiers, *map(plain, identifiers["key"]))
        others = (name for name in table if plain(name) not in ours)
        if misnamed := next((name for name in others if column([name]).isin(names).any()), None):
            raise ValueError(f"{path} has labels under {misnamed!r}. Call that column `corrected_label`, or delete it.")
    rows = rows.assign(quality=column(["label_quality"]), **{name: column([name]) for name in MARKS})
    rows["decided"] = rows["decided"].mask(_say(True, rows, "remove", path), REMOVED)
    return rows[(rows["given"] != "") | (rows["decided"] != "")].drop_duplicates()


def _say(answer: bool, rows: pd.DataFrame, column: str, path: Path, among: pd.Series | None = None) -> pd.Series:
    """Which rows give that answer in one of the `MARKS`. An empty cell gives neither."""
    flags = rows[column] if among is None else rows[column].where(among, "")
    words, true, false = flags.str.casefold(), TRUE.casefold().split(), FALSE.casefold().split()
    if (strange := ~words.isin(["", *true, *false])).any():
        raise ValueError(f"{path} has {flags[strange].iloc[0]!r} under `{column}`. Write True or False there.")
    return words.isin(true if answer else false)


def _edits(rows: pd.DataFrame, path: Path) -> pd.Series:
    """What `given_label` decides. A copy of labels.csv lists every sample, and only the edited ones were looked at."""
    given = rows["given"]
    if (rows[["fingerprint", "suggested", "source", "decided"]] == "").all(axis=None):
        return given
    edited = (given != rows["source"]) & (rows[["fingerprint", "source"]] != "").any(axis=1)
    doubted = ~edited & (rows["suggested"] != "") & (rows["suggested"] != given)
    return given.where(edited | _say(False, rows, "is_label_issue", path, doubted), "")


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
    cleared = _say(False, rows, "is_label_issue", path, reported)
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
