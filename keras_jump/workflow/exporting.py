"""`export`: a cleaned copy of a run's data."""

import dataclasses
import itertools
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from keras_jump.workflow.checking import identities, labels
from keras_jump.workflow.console import Console
from keras_jump.workflow.options import Options
from keras_jump.workflow.reading.opening import Data, read_labelled
from keras_jump.workflow.reading.samples import Samples
from keras_jump.workflow.reading.table_files import format_of
from keras_jump.workflow.review.cleaned import Cleaned
from keras_jump.workflow.review.corrections import (
    REMOVED,
    TEST,
    Files,
    as_paths,
    as_table,
    by_split,
    corrected,
    read_all,
    suggestions,
)
from keras_jump.workflow.review.spreadsheet import escaped, write_csv
from keras_jump.workflow.run_folder import RunFolder


def export(
    run: str | Path,
    out: str | Path,
    *,
    corrections: str | Path | Sequence[str | Path] = (),
    accept_suggestions: bool = False,
    data: Data | None = None,
    verbose: bool = True,
) -> pd.DataFrame:
    """Writes a copy of the data that `run` was trained on, in the same shape, with your decisions applied.

    Args:
        out: A new or empty folder, which also gets `changes.csv`. If the data is one file, a new file will do.
        corrections: More decisions, which overrule those that the run was trained with.
        accept_suggestions: Whether each flagged sample that you have not decided on gets the model's label.
        data: Where the data is now, if it has moved. A run on a data frame needs it again.

    Returns:
        The changes: a corrections file, with `decided_by` (`you` or `model`) and, for image files, the `new_path`.

    Example:

    ```python
    kj.export("run", "cleaned_photos", corrections="corrections.csv")
    ```
    """
    folder, target, console, files = RunFolder(run), Path(out), Console(verbose), as_paths(corrections)
    record = folder.record()
    source, stored = _source(record, data, folder), _stored_decisions(record, files, folder)
    if not (files or stored or accept_suggestions):
        raise ValueError(f"{folder.path} has no decisions to apply. Pass --corrections, or --accept-suggestions.")
    _check_free(target, source)
    hints = Options(**record.get("options", {})).hints(record["format_version"])
    samples, test = read_labelled(source, hints, [], wants_test=record.get("test_in_data", False))
    with console.noting() as notes:
        for_training, for_test = by_split([*stored, *read_all(files, samples)], samples, test, notes)
        after, decided = corrected(merged := _identified(samples, console), for_training, notes)
        if accept_suggestions:
            suggested = suggestions(merged, folder.existing("labels.csv"))
            after = dataclasses.replace(after, labels=np.where(decided | (suggested == ""), after.labels, suggested))
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=_made(target.parent)) as scratch:
            cleaned = Cleaned(source, samples.labels, after, hints, notes)
            cleaned.write(copy := _made(Path(scratch, "copy")), console)
            changes = _changes(after, decided, cleaned)
            if test and for_test:
                names = sorted(set(after.labels) - {"", REMOVED})
                after, decided = corrected(_identified(test, console, names), for_test, notes, names)
                cleaned = _test_within(copy, cleaned, after)
                cleaned.write(copy := _made(Path(scratch, "second")), console)
                changes = pd.concat([changes, _changes(after, decided, cleaned, names).assign(split=TEST)])
                changes = changes.fillna({"split": ""}).reset_index(drop=True)
            listed = _put_in_place(copy, changes, target)
    removed = int(changes["remove"].sum())
    console.say(
        f"Wrote {target}: {len(changes) - removed:,} labels changed, {removed:,} samples removed. See {listed}."
    )
    return changes


def _identified(samples: Samples, console: Console, classes: list[str] | None = None) -> Samples:
    spelled = labels.spelled_like(samples, classes) if classes else labels.with_one_spelling(samples, Console(False))
    return identities.identified(spelled.inspected(console))


def _test_within(copy: Path, training: Cleaned, decided: Samples) -> Cleaned:
    """The test samples of a copy, in which removed training rows may have moved them."""
    source = copy
    if isinstance(training.source, pd.DataFrame) or training.source.is_file():
        name = "data" if isinstance(training.source, pd.DataFrame) else training.source.stem
        source = next(path for path in copy.iterdir() if path.stem == name and path.is_file())
    test = read_labelled(source, training.hints, [])[1]
    assert test is not None and len(test) == len(decided)
    moved = dataclasses.replace(decided, content=test.content, rows=test.rows, origin=test.origin)
    return Cleaned(source, test.labels, moved, training.hints, training.notes)


def _source(record: dict[str, Any], data: Data | None, folder: RunFolder) -> Path | pd.DataFrame:
    if isinstance(data, pd.DataFrame):
        return data
    if (place := data or record.get("data")) is None:
        raise ValueError(f"{folder.path} does not say which files it was trained on. Pass them as --data.")
    if not Path(place).exists():
        raise FileNotFoundError(f"There is no file or folder {place}. Say where the run's data is with --data.")
    return Path(place)


def _stored_decisions(record: dict[str, Any], files: list[Path], folder: RunFolder) -> Files:
    """Those that the run was trained with, as a corrections file."""
    if "decisions" not in record and "Corrections" in record["choices"] and not files:
        raise ValueError(
            f"{folder.path} is of a release that did not keep its corrections. Pass them as --corrections."
        )
    if not record.get("decisions"):
        return []
    table = pd.DataFrame(record["decisions"]).fillna("")
    return [(folder.path / "run.json", table.assign(new_class=True).apply(escaped))]  # The run checked the spelling.


def _check_free(target: Path, source: Path | pd.DataFrame | None) -> None:
    if isinstance(source, Path) and target.resolve().is_relative_to(source.resolve()):
        raise ValueError(f"--out must lie outside {source}, which is never changed. Choose another place.")
    if target.is_symlink() or (target.exists() and (not target.is_dir() or any(target.iterdir()))):
        raise FileExistsError(f"{target} already exists. Choose another --out, or delete it first.")


def _is_file_name(target: Path) -> bool:
    return not target.is_dir() and bool(format_of(target) or target.suffix.lower() == ".npz")


def _made(folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _changes(after: Samples, decided: np.ndarray, cleaned: Cleaned, classes: Sequence[str] = ()) -> pd.DataFrame:
    changes = as_table(after).assign(decided_by=np.where(decided, "you", "model"))
    if cleaned.new_paths is not None:
        changes["new_path"] = cleaned.new_paths
    is_new = ~pd.Index(after.labels).isin([REMOVED, *classes, *set(after.source_labels)])
    changes.insert(changes.columns.get_loc("remove") + 1, "new_class", is_new)
    return changes[after.labels != after.source_labels].reset_index(drop=True)


def _put_in_place(copy: Path, changes: pd.DataFrame, target: Path) -> Path:
    """Gives the finished copy its name, and returns that of the list of changes."""
    if not _is_file_name(target):
        listed = _unused(copy, "changes")
        write_csv(changes, listed)
        if target.exists():
            target.rmdir()  # Which fails if anything has come into it since.
        copy.rename(target)
        return target / listed.name
    first, *others = copy.iterdir()
    if others or (format_of(first), first.suffix.lower()) != (format_of(target), target.suffix.lower()):
        raise ValueError(f"The copy has the shape of the data, so it cannot be {target.name}. Name a folder as --out.")
    write_csv(changes, copy.parent / "changes.csv")
    _check_free(target, None)
    first.rename(target)
    return (copy.parent / "changes.csv").rename(_unused(target.parent, f"{target.name.partition('.')[0]}-changes"))


def _unused(folder: Path, stem: str) -> Path:
    paths = (folder / f"{stem}{f'-{number}' if number > 1 else ''}.csv" for number in itertools.count(1))
    return next(path for path in paths if not path.exists())
