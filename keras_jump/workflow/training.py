"""`train`: from data on disk to a model, a list of labels to fix, and a report."""

import contextlib
import dataclasses
import hashlib
import io
import warnings
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from keras_jump import cluster, hardware
from keras_jump.board import BoardWriter
from keras_jump.callbacks import Resume, SelectionMonitor
from keras_jump.label_reporter import NOTHING_LEARNED
from keras_jump.report.page import Page
from keras_jump.report.spreadsheet import QUOTE, write_csv
from keras_jump.saving import replacing, sole_use
from keras_jump.settings import resolve
from keras_jump.workflow import identities, reading, screening
from keras_jump.workflow.console import Console
from keras_jump.workflow.corrections import corrected
from keras_jump.workflow.fitting import Fitting
from keras_jump.workflow.names import some
from keras_jump.workflow.planning import Options, make_plan
from keras_jump.workflow.run_folder import RunFolder
from keras_jump.workflow.samples import ImagePaths, Samples

SUSPECTS_ON_BOARD = 32
CHECKPOINT_SECONDS = 2
TEXT_COLUMNS = ("id", "given_label", "predicted_label", "key", "source_label")


@dataclasses.dataclass(frozen=True)
class Result:
    """What `train` found. `samples` counts those with a label. `test_accuracy` is `None` without a test split."""

    folder: Path
    class_names: list[str]
    samples: int
    flagged: int
    noise_rate: float
    test_accuracy: float | None

    def label_report(self) -> pd.DataFrame:
        """`labels.csv` as a data frame, with the labels as strings."""
        text = dict.fromkeys(TEXT_COLUMNS, lambda cell: cell.removeprefix(QUOTE))
        report = pd.read_csv(self.folder / "labels.csv", converters=text)
        return report.astype({"id": int}) if report["id"].str.isdigit().all() else report


def train(
    data: str | Path,
    out: str | Path,
    *,
    corrections: str | Path | Sequence[str | Path] = (),
    overwrite: bool = False,
    verbose: bool = True,
    **options: Any,
) -> Result:
    """Trains a classifier on files, and writes `model.keras`, `labels.csv`, `report.html` and `tensorboard/`.

    The same call again goes on where a stopped run was, and leaves a finished one as it is.

    Args:
        data: A folder of class folders of images; a CSV of image paths and labels; a CSV, TSV or
            Parquet table; an `.npz`; or the name of a TFDS set.
        out: The folder to write.
        corrections: Edited copies of `labels.csv`, or files from the report. Their labels are trusted.
        overwrite: Whether to replace another run in `out`.
        verbose: Whether to print the choices and the progress.
        **options: `label_column`, `id_column`, `text_columns`, `ignore_columns`, `backbone`, `fine_tune`,
            `image_size`, `augment`, `preset`, `epochs`, `batch_size` and `seed`, as in docs/command-line.md.

    Example:

    ```python
    result = kj.train("photos", "run")
    result.label_report().head()
    ```
    """
    chosen, folder = Options(**options), RunFolder(out)
    resolve(chosen.preset, 2)
    edits = [Path(path) for path in ([corrections] if isinstance(corrections, str | Path) else corrections)]
    folder.protect([Path(data), *edits])
    console, notes = Console(verbose and cluster.is_chief()), list[str]()
    samples, test = reading.read_labelled(data, chosen.label_column, notes, chosen.id_column)
    return train_on(str(data), samples, test, folder, chosen, console, notes=notes, edits=edits, overwrite=overwrite)


def train_on(
    title: str,
    samples: Samples,
    test: Samples | None,
    folder: RunFolder,
    options: Options,
    console: Console,
    *,
    notes: Sequence[str] = (),
    edits: Sequence[Path] = (),
    overwrite: bool = False,
) -> Result:
    """`train`, for samples that have been read."""
    screening.class_names(samples.labels, title)
    samples, notes = identities.identified(screening.with_one_spelling(samples, console)), list(notes)
    samples, trusted = corrected(samples, edits, notes)
    for note in notes:
        console.note(note)
    confirmed = samples.ids[trusted]
    samples = screening.admitted(samples, console, unlabelled_too=options.preset == "semi")
    samples, facts = screening.readable(samples, console)
    names, trusted = screening.class_names(samples.labels, title), pd.Index(samples.ids).isin(confirmed)
    test = test and screening.of_known_classes(screening.readable(test, console)[0], names, console)

    identity = _identity(options, samples, facts, trusted, test)
    if not overwrite and folder.holds(identity, finished=True):
        folder.check_whole()
        console.say(f"{folder.path} already holds this run, finished. To repeat it, pass --overwrite.")
        return Result(folder.path, **folder.record()["result"])
    with sole_use(folder.path) if cluster.is_chief() else contextlib.nullcontext():
        if not overwrite:
            folder.check_free(identity)
        held = f"; {len(test):,} test samples" if test else ""
        console.fact("Data", f"{len(samples):,} samples of {len(names):,} classes ({some(names)}){held}")
        if trusted.any():
            console.fact("Corrections", f"{trusted.sum():,} labels are trusted")
        plan = make_plan(samples, facts, options, console)
        resume = _checkpoints(folder, identity, console, overwrite=overwrite)
        if folder.holds_checkpoint_of_format_1(identity):  # It goes on only with the very pixels that it began with.
            plan = dataclasses.replace(plan, inputs=dataclasses.replace(plan.inputs, jpeg_margin=1))
        fitting = Fitting(plan, options, samples, test, names, trusted, console)
        return _fit_and_write(title, fitting, resume, folder, identity)


def _checkpoints(folder: RunFolder, identity: str, console: Console, *, overwrite: bool) -> Resume:
    """Readies the folder. A sound checkpoint of this same run is gone on from, also under `overwrite`."""
    # The default backbone depends on what can be downloaded, and another one cannot use this one's checkpoint.
    place = folder.checkpoint / f"{zlib.crc32(console.facts['Backbone'].encode()):08x}"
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


def _fit_and_write(title: str, fitting: Fitting, resume: Resume, folder: RunFolder, identity: str) -> Result:
    samples, test, names, console = fitting.samples, fitting.test, fitting.class_names, fitting.console
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Nothing could be learned")  # It becomes a note.
        teacher, model = fitting.run([SelectionMonitor(folder.path / "tensorboard"), resume])
        rows, findings = teacher.report_rows()
    if np.isnan(teacher.noise_rate):
        console.note(NOTHING_LEARNED)
    report = findings.table(rows, names).set_index("id")
    report.insert(0, "id", samples.ids[report.index])
    report = report.rename_axis(None).join(identities.identity_columns(samples))
    history = teacher.history.history
    accuracy = history["val_accuracy"][-1] if test else None
    result = Result(folder.path, names, len(report), int(report["is_label_issue"].sum()), teacher.noise_rate, accuracy)
    if not cluster.is_chief():
        return result

    confirmed = samples.ids[fitting.trusted].tolist()
    figures = result.noise_rate, accuracy, history, confirmed, console.facts, console.notes, identity
    page = Page(Path(title).resolve().name, report, samples.view, names, *figures)
    with contextlib.ExitStack() as files:
        model.save(files.enter_context(replacing(folder.path / "model.keras")))
        write_csv(report, files.enter_context(replacing(folder.path / "labels.csv")))
        page.write(files.enter_context(replacing(folder.path / "report.html")))
        (folder.path / "run.json").unlink(missing_ok=True)  # It must never describe another run's model.
    if samples.are_images:
        _show_on_board(folder.path / "tensorboard", report.head(SUSPECTS_ON_BOARD), samples)
    summary = {name: value for name, value in vars(result).items() if name != "folder"}
    record = {
        "identity": identity,
        "result": summary,
        "inputs": dataclasses.asdict(fitting.plan.inputs),
        "options": vars(fitting.options),
    }
    folder.finish(record | {"choices": console.facts, "versions": hardware.versions()})
    return result


def _identity(
    options: Options, samples: Samples, facts: pd.DataFrame, trusted: np.ndarray, test: Samples | None
) -> str:
    """Equal for the same data, labels and options."""
    changed = {name: value for name, value in vars(options).items() if value and value != getattr(Options, name)}
    digest = hashlib.blake2b(
        repr(sorted((name, str(value)) for name, value in changed.items())).encode(), digest_size=12
    )
    for part in filter(None, (samples, test)):
        digest.update(repr([part.ids.tolist(), part.labels.tolist()]).encode())
        if isinstance(part.inputs, pd.DataFrame):
            digest.update(part.inputs.to_csv(index=False).encode())
        elif not isinstance(part.inputs, ImagePaths):
            digest.update(np.ascontiguousarray(part.inputs).data)
    digest.update(facts.to_numpy("int64").tobytes() + trusted.tobytes())
    return digest.hexdigest()


def _show_on_board(log_dir: Path, suspects: pd.DataFrame, samples: Samples) -> None:
    with contextlib.closing(BoardWriter(log_dir)) as writer:
        for place, (row, suspect) in enumerate(zip(suspects.index, suspects.to_dict("records"), strict=True), start=1):
            if isinstance(image := samples.view(row), Image.Image):
                image.save(encoded := io.BytesIO(), "png")
                caption = "given {given_label}, suggested {predicted_label} ({id})".format_map(suspect)
                writer.image(f"most_suspect/{place:02} {caption}", encoded.getvalue(), image.size)
