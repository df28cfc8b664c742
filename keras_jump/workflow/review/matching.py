"""Finds the samples that the rows of a corrections file mean, in data that may have changed since."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from keras_jump.workflow.reading.names import plain, some, tidy
from keras_jump.workflow.reading.samples import Samples
from keras_jump.workflow.review.spreadsheet import QUOTE

GONE = -1


def spelled_as(cells: pd.Series, known: Iterable[str]) -> pd.Series:
    """Each cell as one of `known` if it is one, through our escaping and a spreadsheet's: `007` may return as `7`."""

    def loose(name: str) -> str:
        name = plain(name.replace("\\", "/"))
        return (name.lstrip("0") or "0") if name.isdigit() else name

    def forms(cell: str) -> list[str]:
        return [form for text in (cell.removeprefix(QUOTE), cell) for form in (text, tidy(text))]

    exact = set(known)
    found = {cell: next((form for form in forms(cell) if form in exact), None) for cell in cells.unique() if cell}
    if lost := [cell for cell, match in found.items() if match is None]:
        names = pd.Series(list(exact), dtype=object)
        unambiguous = names.map(loose).drop_duplicates(keep=False)
        spelling = dict(zip(unambiguous, names[unambiguous.index], strict=True))
        found |= {cell: spelling.get(loose(forms(cell)[0]), forms(cell)[0]) for cell in lost}
    return cells.map({"": "", **found}).astype(object)


def _places(cells: pd.Series, known: np.ndarray, keep: Literal["first", False] = False) -> np.ndarray:
    """Where each cell stands in `known`. One that stands there twice has no place, unless `keep` says which."""
    names = pd.Series(known).astype(str)
    once = names[names != ""].drop_duplicates(keep=keep)
    return np.append(once.index, GONE)[pd.Index(once).get_indexer(pd.Index(spelled_as(cells, names)))]


def by_identity(rows: pd.DataFrame, samples: Samples) -> np.ndarray:
    """For rows with a `fingerprint`, `id`, `key`, `source` label and `decided` label."""
    by_content = _by_content(rows, samples)
    if samples.key is None or ((by_key := _places(rows["key"], samples.key.values)) == GONE).all():
        return by_content
    changed = (by_key != GONE) & (samples.fingerprints[by_key] != rows["fingerprint"].to_numpy())
    if (changed & (by_content != GONE) & ~rows["fingerprint"].duplicated(keep=False)).any():
        return by_content  # A key now stands beside other content, and its own has moved: they were handed out anew.
    if samples.key.named_by_user or not samples.key.counts_rows:
        return np.where(rows["key"] == "", by_content, by_key)
    # Such keys may just be row numbers. One holds for changed content only if a later one has kept its place.
    vouched = by_key < by_key[~changed].max(initial=GONE)
    return np.where((by_content == GONE) & vouched, by_key, by_content)


def _by_content(rows: pd.DataFrame, samples: Samples) -> np.ndarray:
    """Among copies of one content, each row takes the free one that is most like it."""
    ids, keys = samples.ids.astype(str), samples.key.values if samples.key else ""
    present = pd.DataFrame({"fingerprint": samples.fingerprints, "id": ids, "key": keys}, dtype=object)
    present["source"] = present["decided"] = samples.labels
    rows = rows.assign(id=spelled_as(rows["id"], ids), key=spelled_as(rows["key"], present["key"]))
    present = present[present["fingerprint"].isin(rows["fingerprint"])]
    rows, places = rows.reset_index(drop=True), np.full(len(rows), GONE)
    for alike in (["key", "source", "id"], ["key", "source"], ["key", "decided"], ["source"], ["decided"], []):
        on = ["fingerprint", *alike]
        sides = rows.loc[places == GONE, on], present.loc[~present.index.isin(places), on]
        wanted, free = (side.assign(turn=side.groupby(on).cumcount()).reset_index() for side in sides)
        pairs = wanted.merge(free, on=[*on, "turn"])
        places[pairs["index_x"]] = pairs["index_y"]
    return places


def by_name(rows: pd.DataFrame, samples: Samples, path: Path, *, from_report: bool) -> np.ndarray:
    """For rows with only a `key`, a `row` or an `id`, which may be either. Those `from_report` have our ids."""
    key = samples.key
    if (rows["row"] != "").all():
        return _by_row_number(rows["row"], samples, path)
    if key and (rows["key"] != "").all():
        return _by_key(rows["key"], samples, path)
    ids, are_paths = rows["id"], samples.ids_are_paths
    if (ids == "").any():
        raise ValueError(f"{path} has a label in a row with no `id`. Fill that in, or remove the row.")
    as_ours = _places(ids, samples.ids, "first")
    if key and not from_report and not (are_paths and (as_ours != GONE).any()):
        as_keys = spelled_as(ids, key.values)
        known = as_keys.isin(key.values)
        could_be_keys = known.mean() >= 0.5 and not (as_keys[~known] == "0").any()  # Only row numbers start at 0.
        if key.named_by_user or (could_be_keys and (as_ours == GONE).any()):
            return _by_key(ids, samples, path)
        if could_be_keys and (_places(ids, key.values) != as_ours).any():
            raise ValueError(
                f"The ids in {path} ({some(ids, 3)}) could be row numbers from 0, or values of the data's column "
                f"{key.name!r}. For the column, pass --id-column {key.name}; for row numbers, rename `id` to `row`."
            )
    return as_ours if are_paths else _by_row_number(ids, samples, path)


def _by_row_number(cells: pd.Series, samples: Samples, path: Path) -> np.ndarray:
    if ((places := _places(cells, samples.ids)) == GONE).any():
        raise ValueError(
            f"{path} has the id {cells[places == GONE].iloc[0]!r}, which is not one of the data's row numbers "
            f"({samples.ids[0]} to {samples.ids[-1]}). Correct it, or name the data's own ids with --id-column."
        )
    return places


def _by_key(cells: pd.Series, samples: Samples, path: Path) -> np.ndarray:
    assert samples.key
    places = _places(cells, samples.key.values)
    if (shared := (places == GONE) & spelled_as(cells, samples.key.values).isin(samples.key.values)).any():
        raise ValueError(
            f"{path} has the id {cells[shared].iloc[0]!r}, which several samples have in the column "
            f"{samples.key.name!r}. Make the decision in a copy of labels.csv instead."
        )
    return places
