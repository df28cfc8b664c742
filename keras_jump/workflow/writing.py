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
from keras_jump.workflow.checking.dataset import Dataset
from keras_jump.workflow.checking.identities import identity_columns
from keras_jump.workflow.console import Console
from keras_jump.workflow.features.choosing import stored_form
from keras_jump.workflow.features.plan import Plan
from keras_jump.workflow.options import Options
from keras_jump.workflow.reading.samples import Content
from keras_jump.workflow.result import Result
from keras_jump.workflow.review import spot_check
from keras_jump.workflow.review.page import Page
from keras_jump.workflow.review.spreadsheet import write_csv
from keras_jump.workflow.run_folder import RunFolder
from keras_jump.workflow.scoring import held_out_scores

SUSPECTS_ON_BOARD = 32


def write(
    teacher: JumpTeacher, plan: Plan, data: Dataset, options: Options, folder: RunFolder, console: Console
) -> Result:
    """Only the chief of a cluster writes, and every worker returns the result."""
    samples, names, noise_rate, history = data.samples, data.class_names, teacher.noise_rate, teacher.history.history
    if np.isnan(noise_rate):
        console.note(NOTHING_LEARNED)
    report = teacher.label_report().set_index("id")
    report.insert(0, "id", samples.ids[report.index])
    turns = spot_check.order(pd.Series(samples.fingerprints[(rows := report.index.sort_values())], rows), options.seed)
    report = report.assign(spot_check=turns >= 0, spot_order=turns)
    report = report.rename_axis(None).join(identity_columns(samples).assign(**plan.inputs.beginnings(samples.content)))
    accuracy = history["val_accuracy"][-1] if data.test else None
    scores = held_out_scores(teacher, names)
    result = Result(folder.path, names, len(report), int(report["is_label_issue"].sum()), noise_rate, accuracy, scores)
    if not cluster.is_chief():
        return result

    figures = noise_rate, accuracy, history, samples.ids[data.confirmed].tolist(), console.facts, console.notes
    page = Page(Path(data.title).resolve().name, report, samples.content.view, names, *figures, data.identity, scores)
    page = dataclasses.replace(page, samples=samples, removed=data.removed)
    with contextlib.ExitStack() as files:
        plan.served(teacher.classifier()).save(files.enter_context(replacing(folder.path / "model.keras")))
        write_csv(report.drop(columns="spot_order"), files.enter_context(replacing(folder.path / "labels.csv")))
        page.write(files.enter_context(replacing(folder.path / "report.html")))
        (folder.path / "run.json").unlink(missing_ok=True)  # It must never describe another run's model.
    if samples.content.are_images:
        _show_on_board(folder.path / "tensorboard", report.head(SUSPECTS_ON_BOARD), samples.content)
    record = {"identity": data.identity, "result": result.stored(), "inputs": stored_form(plan.inputs)} | data.stored()
    parts = {"train": samples, "test": data.test}
    record["origins"] = {name: dataclasses.asdict(part.origin) for name, part in parts.items() if part and part.origin}
    folder.finish(record | {"options": vars(options), "choices": console.facts, "versions": hardware.versions()})
    return result


def _show_on_board(log_dir: Path, suspects: pd.DataFrame, content: Content) -> None:
    with contextlib.closing(BoardWriter(log_dir)) as writer:
        for place, (row, suspect) in enumerate(zip(suspects.index, suspects.to_dict("records"), strict=True), start=1):
            if isinstance(image := content.view(row), Image.Image):
                image.save(encoded := io.BytesIO(), "png")
                caption = "given {given_label}, suggested {predicted_label} ({id})".format_map(suspect)
                writer.image(f"most_suspect/{place:02} {caption}", encoded.getvalue(), image.size)
