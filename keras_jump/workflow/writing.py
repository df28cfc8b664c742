"""Writes a run's results."""

import contextlib
import dataclasses
import io
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from keras_jump.selection.preset import NOTHING_LEARNED
from keras_jump.system import cluster, hardware
from keras_jump.system.board import BoardWriter
from keras_jump.system.files import replacing
from keras_jump.teacher import JumpTeacher
from keras_jump.workflow import reports
from keras_jump.workflow.checking.dataset import Dataset
from keras_jump.workflow.console import Console
from keras_jump.workflow.features.choosing import stored_form
from keras_jump.workflow.features.plan import Plan
from keras_jump.workflow.fitting import Fitted
from keras_jump.workflow.options import Options
from keras_jump.workflow.reading.samples import Content
from keras_jump.workflow.result import Result
from keras_jump.workflow.review.gallery import Part
from keras_jump.workflow.review.page import Page
from keras_jump.workflow.review.spreadsheet import write_csv
from keras_jump.workflow.run_folder import RunFolder
from keras_jump.workflow.scoring import held_out_scores

SUSPECTS_ON_BOARD = 32


def write(fitted: Fitted, plan: Plan, data: Dataset, options: Options, folder: RunFolder, console: Console) -> Result:
    """Only the chief of a cluster writes, and every worker returns the result."""
    teacher, samples = fitted.teacher, data.samples
    tables = {"labels.csv": (report := reports.of_training(fitted, data, plan.inputs, options.seed))}
    result = _result(teacher, report, data, folder)
    if np.isnan(result.noise_rate):
        console.note(NOTHING_LEARNED)
    if data.test:
        tables["test_labels.csv"], hits = reports.of_test(fitted, data, plan.inputs)
        result = _with_test(result, tables["test_labels.csv"], hits)
    if not cluster.is_chief():
        return result

    parts = [Part(split, table) for split, table in zip(data.splits, tables.values(), strict=True)]
    title, history = Path(data.title).resolve().name, teacher.history.history
    page = Page(title, result, parts, history, console.facts, console.notes, data.identity)
    with contextlib.ExitStack() as files:
        plan.served(teacher.classifier()).save(files.enter_context(replacing(folder.path / "model.keras")))
        for name, table in tables.items():
            table = table.drop(columns=reports.FOR_THE_PAGE, errors="ignore")
            write_csv(table, files.enter_context(replacing(folder.path / name)))
        page.write(files.enter_context(replacing(folder.path / "report.html")))
        (folder.path / "run.json").unlink(missing_ok=True)  # It must never describe another run's model.
        (folder.path / "test_labels.csv").unlink(missing_ok=True)  # Nor may this outlast its run.
    if samples.content.are_images:
        _show_on_board(folder.path / "tensorboard", report.head(SUSPECTS_ON_BOARD), samples.content)
    record = {"identity": data.identity, "result": result.stored(), "inputs": stored_form(plan.inputs)} | data.stored()
    named = {"train": samples, "test": data.test}
    record["origins"] = {name: dataclasses.asdict(part.origin) for name, part in named.items() if part and part.origin}
    folder.finish(record | {"options": vars(options), "choices": console.facts, "versions": hardware.versions()})
    return result


def _result(teacher: JumpTeacher, report: pd.DataFrame, data: Dataset, folder: RunFolder) -> Result:
    return Result(
        folder=folder.path,
        class_names=data.class_names,
        samples=len(report),
        flagged=int(report["is_label_issue"].sum()),
        noise_rate=teacher.noise_rate,
        test_accuracy=teacher.history.history["val_accuracy"][-1] if data.test else None,
        held_out=held_out_scores(teacher, data.class_names),
        duplicates=int((report["duplicate_of"] != "").sum()),
        conflicts=int(report["copies_disagree"].sum()),
        outliers=int(report["is_outlier"].sum()),
    )


def _with_test(result: Result, report: pd.DataFrame, hits: np.ndarray) -> Result:
    leaked, accuracy = report["is_leaked"].to_numpy(), result.test_accuracy
    if leaked.any():
        accuracy = None if leaked.all() else float(hits[~leaked].mean())
    flagged = int(report["is_label_issue"].sum())
    return dataclasses.replace(
        result, test_flagged=flagged, leaked=int(leaked.sum()), test_accuracy_without_leaks=accuracy
    )


def _show_on_board(log_dir: Path, suspects: pd.DataFrame, content: Content) -> None:
    with contextlib.closing(BoardWriter(log_dir)) as writer:
        for place, (row, suspect) in enumerate(zip(suspects.index, suspects.to_dict("records"), strict=True), start=1):
            if isinstance(image := content.view(row), Image.Image):
                image.save(encoded := io.BytesIO(), "png")
                caption = "given {given_label}, suggested {predicted_label} ({id})".format_map(suspect)
                writer.image(f"most_suspect/{place:02} {caption}", encoded.getvalue(), image.size)
