"""The labels that a person has checked."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from keras_jump.report.spreadsheet import QUOTE
from keras_jump.workflow.names import as_text, find, plain, some, tidy
from keras_jump.workflow.reading import column_named
from keras_jump.workflow.samples import Samples
from keras_jump.workflow.table_files import read_table

DECISION_NAMES = ("corrected_label", "corrected label", "correction", "label")


def corrected(samples: Samples, paths: Sequence[Path]) -> tuple[Samples, np.ndarray]:
    """The samples with the files' labels, and the mask of those that were corrected or confirmed."""
    labels, confirmed = samples.labels.copy(), np.zeros(len(samples), bool)
    for path in paths:
        decisions = _decisions(path, samples.ids, labels)
        chosen = pd.Series(samples.ids).astype(str).map(decisions)
        decided = chosen.notna().to_numpy()
        labels[decided], confirmed = chosen[decided], confirmed | decided
    return dataclasses.replace(samples, labels=labels), confirmed


def _decisions(path: Path, ids: np.ndarray, labels: np.ndarray) -> pd.Series:
    """The right label by id, for the rows of the file that show a decision."""
    table = read_table(path, ["id"]).apply(as_text)
    names, present = [name for name in pd.unique(labels) if name], pd.Series(labels, ids.astype(str))
    own_ids = _matched(table[column_named("id", table, path)], present.index.tolist(), path, "id", "of a sample")

    def column(*choices: str) -> pd.Series | None:
        name = next(filter(None, (find(choice, table.columns) for choice in choices)), None)
        return _matched(table[name], names, path, "label", f"among the classes ({some(names)})") if name else None

    decided, given, suggested = column(*DECISION_NAMES), column("given_label"), column("predicted_label")
    decided = pd.Series("", table.index) if decided is None else decided
    if given is not None:
        # A copy of labels.csv lists every sample, and only those that were edited have been looked at.
        edited = ~pd.MultiIndex.from_arrays([own_ids, given]).isin(list(present.items()))
        if suggested is not None and (flag := find("is_label_issue", table.columns)):
            edited |= table[flag].str.lower().isin(["false", "0", "no"]) & (suggested != given)
        whole_file_counts = suggested is None and (decided == "").all()
        decided = decided.where(decided != "", given.where(edited | whole_file_counts, ""))
    decisions = pd.DataFrame({"id": own_ids, "label": decided})[(decided != "") & (own_ids != "")].drop_duplicates()
    if decisions.empty:
        raise ValueError(
            f"{path} corrects no label. In a copy of labels.csv, change `given_label` where it is wrong and set "
            "`is_label_issue` to False where it is right; or list `id` and `corrected_label`."
        )
    if (twice := decisions["id"].duplicated()).any():
        raise ValueError(f"{path} gives {decisions['id'][twice].iloc[0]} two different labels. Keep one of them.")
    return decisions.set_index("id")["label"]


def _matched(cells: pd.Series, known: Sequence[str], path: Path, what: str, where: str) -> pd.Series:
    """Each cell as one of `known`, through our own escaping and a spreadsheet's: `007` may come back as `7`."""

    def loose(name: str) -> str:
        name = plain(name.replace("\\", "/"))
        return (name.lstrip("0") or "0") if name.isdigit() else name

    exact, keys = set(known), pd.Series(list(dict.fromkeys(known)), dtype=object)
    unambiguous = keys.map(loose).drop_duplicates(keep=False)
    spelling = dict(zip(unambiguous, keys[unambiguous.index], strict=True))
    found = {"": ""}
    for cell in filter(None, cells.unique()):
        forms = [form for text in (cell.removeprefix(QUOTE), cell) for form in (text, tidy(text))]
        match = next((form for form in forms if form in exact), None) or spelling.get(loose(forms[0]))
        if match is None:
            raise ValueError(f"{path} has the {what} {cell!r}, which is not {where}. Correct it, or remove that row.")
        found[cell] = match
    return cells.map(found)
