"""`train`: read, check, featurise, fit, write."""

import contextlib
import dataclasses
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from keras_jump.callbacks import Resume, SelectionMonitor
from keras_jump.system import cluster
from keras_jump.system.files import sole_use
from keras_jump.workflow import migrations
from keras_jump.workflow.checking.dataset import Dataset, checked
from keras_jump.workflow.console import Console
from keras_jump.workflow.features.choosing import make_plan
from keras_jump.workflow.features.plan import Plan
from keras_jump.workflow.fitting import fit
from keras_jump.workflow.options import Options
from keras_jump.workflow.reading.opening import FRAME, Data, read_labelled, read_test
from keras_jump.workflow.result import Result
from keras_jump.workflow.review.corrections import as_paths
from keras_jump.workflow.run_folder import RunFolder
from keras_jump.workflow.writing import write

CHECKPOINT_SECONDS = 10


def train(
    data: Data,
    out: str | Path,
    *,
    test: Data | None = None,
    corrections: str | Path | Sequence[str | Path] = (),
    overwrite: bool = False,
    verbose: bool = True,
    **options: Any,
) -> Result:
    """Trains a classifier on files, and writes `model.keras`, `labels.csv`, `report.html` and `tensorboard/`.

    With a test set it also writes `test_labels.csv`.
    The same call again goes on where a stopped run was, and leaves a finished one as it is.

    Args:
        data: A folder, as it was downloaded or exported; a table of features, texts or images, as a file or a
            data frame; an `.npz`; or the name of a TFDS set.
        out: The folder to write.
        test: Labelled data of the same kind, to measure the model on. It takes the place of any test split in `data`.
        corrections: Edited copies of either table, or files from the report. Their labels are trusted.
        overwrite: Whether to replace another run in `out`.
        verbose: Whether to print the choices and the progress.
        **options: `label_column`, `id_column`, `image_column`, `labels_from`, `encoding`, `sheet`, `header`,
            `text_columns`, `ignore_columns`, `keep_columns`, `backbone`, `fine_tune`, `image_size`, `augment`,
            `preset`, `epochs`, `batch_size` and `seed`. See docs/command-line.md.

    Example:

    ```python
    result = kj.train("photos", "run")
    result.label_report().head()
    ```
    """
    chosen, folder, console = Options(**options), RunFolder(out), Console(verbose and cluster.is_chief())
    edits = as_paths(corrections)
    folder.protect([*(Path(given) for given in (data, test) if isinstance(given, str | Path)), *edits])
    with console.noting() as notes:
        hints = chosen.hints(None if overwrite else migrations.format_of_run(folder))
        samples, tested = read_labelled(data, hints, notes, wants_test=test is None)
        if test is not None:
            tested = read_test(test, samples, hints, notes)
        for name, text in samples.origin.facts().items() if samples.origin else ():
            console.fact(name, text)
        console.fact("Test set", str(tested.origin) if tested else "none")
    title = FRAME if isinstance(data, pd.DataFrame) else str(data)
    dataset = checked(title, samples, tested, edits, chosen, console)
    dataset = dataclasses.replace(dataset, test_in_data=test is None and tested is not None)
    return train_on(dataset, folder, chosen, console, overwrite)


def train_on(data: Dataset, folder: RunFolder, options: Options, console: Console, overwrite: bool) -> Result:
    """`train`, for data that has been read and checked."""
    if not overwrite and folder.holds(data.identity, finished=True):
        folder.check_whole()
        console.say(f"{folder.path} already holds this run, finished. To repeat it, pass --overwrite.")
        return Result.from_stored(folder.path, folder.record()["result"])
    with sole_use(folder.path) if cluster.is_chief() else contextlib.nullcontext():
        if not overwrite:
            folder.check_free(data.identity)
        data.describe(console)
        is_old = migrations.was_begun_alone(folder, data.identity)
        plan = make_plan(data.samples, options, console, as_in_format_2=is_old)
        resume = _checkpoints(folder, data.identity, plan, overwrite)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Nothing could be learned")  # It becomes a note.
            fitted = fit(plan, data, options, console, [SelectionMonitor(folder.path / "tensorboard"), resume])
            return write(fitted, plan, data, options, folder, console)


def _checkpoints(folder: RunFolder, identity: str, plan: Plan, overwrite: bool) -> Resume:
    """Readies the folder. A sound checkpoint of this same run is gone on from, also under `overwrite`."""
    place = migrations.take_up_stopped_run(folder, identity, plan) or folder.checkpoint_of(plan.backbone)
    resume = Resume(place, min_seconds=CHECKPOINT_SECONDS)
    if cluster.is_chief():
        folder.begin(identity)
        if resume.is_damaged():
            if not overwrite:
                raise OSError(f"The checkpoint {resume.path} is damaged. To start anew, pass --overwrite.")
            resume.path.unlink()
        if not resume.path.exists():
            folder.clear_curves()
    return resume
