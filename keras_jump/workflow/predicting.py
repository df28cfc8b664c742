"""`predict`: a run's model on new files or rows."""

import re
from pathlib import Path

import keras
import numpy as np
import pandas as pd

from keras_jump.data.inputs import batches, take
from keras_jump.data.readers import one_ahead
from keras_jump.system.files import replacing
from keras_jump.workflow import migrations
from keras_jump.workflow.console import Console
from keras_jump.workflow.features import pretrained
from keras_jump.workflow.features.choosing import stored_inputs
from keras_jump.workflow.features.image_inputs import ImageInputs
from keras_jump.workflow.features.plan import Inputs
from keras_jump.workflow.reading.hints import Hints
from keras_jump.workflow.reading.opening import FRAME, Data, read_unlabelled
from keras_jump.workflow.reading.origin import Origin
from keras_jump.workflow.reading.samples import Samples
from keras_jump.workflow.review.spreadsheet import write_csv
from keras_jump.workflow.run_folder import RunFolder, parts_of

OURS = re.compile(rb'(id,predicted_label,confidence(,key)?(,text)?(,"?probability_.*)?)?')  # A header, or nothing.


def load_model(run: str | Path) -> keras.Model:
    """The model that `train` wrote into `run`, with the faults of earlier releases' image models repaired."""
    folder = RunFolder(run)
    record, config = folder.record(), folder.model_config()
    if any(str(part.get("module")).startswith("keras_hub.") for part in parts_of(config)):
        pretrained.import_hub()
    if record["format_version"] == 1 and isinstance(inputs := stored_inputs(record["inputs"]), ImageInputs):
        return migrations.image_model_of_format_1(folder.path / "model.keras", config, inputs)
    return keras.saving.load_model(folder.path / "model.keras")


def classified(
    model: keras.Model, inputs: Inputs, samples: Samples, console: Console, *, in_full: bool
) -> list[np.ndarray]:
    """Each sample's likeliest class, its probability, and those of all classes if `in_full`, or else of none."""
    raw, size, parts = inputs.of(samples), inputs.rows_a_batch, []
    if (order := inputs.quickest_order(raw)) is not None:
        raw = take(raw, order)
    loaded = one_ahead(batches(raw, len(samples), size))
    for _, batch in zip(console.chunks("Predicting", len(samples), size), loaded, strict=True):
        chances = model.predict_on_batch(batch)
        parts.append((chances.argmax(axis=1), chances.max(axis=1), chances if in_full else chances[:, :0].copy()))
    back = slice(None) if order is None else np.argsort(order)
    return [np.concatenate(column)[back] for column in zip(*parts, strict=True)]


def predict(
    run: str | Path,
    data: Data,
    out: str | Path | None = None,
    *,
    probabilities: bool = False,
    image_column: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    header: bool | None = None,
    verbose: bool = True,
) -> pd.DataFrame:
    """Classifies new samples with the model that `train` wrote into `run`.

    Args:
        data: An image, a folder of images at any depth, a table that names or holds images, a table with the
            columns that the model was trained on, or an `.npz`. A table may be a data frame, or a folder of shards.
        out: A CSV file to write the result to. Only earlier predictions are ever replaced.
        probabilities: Whether to add a column `probability_NAME` for each class.
        image_column: As for `train`, and so are `encoding`, `sheet` and `header`.

    Returns:
        A data frame with `id`, `predicted_label` (a class name) and `confidence`; then the table's own `key` and the
            beginning of its `text`, if it has those. For a data frame, it has the same index.
    """
    record, console = RunFolder(run).record(), Console(verbose)
    if out is not None and Path(out).exists():
        with Path(out).open("rb") as existing:
            if not OURS.fullmatch(existing.readline(1 << 24).strip()):
                raise FileExistsError(f"{out} holds something other than predictions. Choose another file for --out.")
    inputs, names = stored_inputs(record["inputs"]), np.array(record["result"]["class_names"], object)
    trained = record.get("origins", {}).get("train", {"root": "", "files": []})
    hints = Hints(
        id_column=record.get("options", {}).get("id_column"),
        image_column=image_column,
        encoding=encoding,
        sheet=sheet,
        header=header,
        rows_are_samples=bool(inputs.column_names),
        needed=list(dict.fromkeys(inputs.column_names or ())),
        like=Origin(**trained),
    )
    given = read_unlabelled(data, hints)
    if given.origin:
        console.fact("Read", str(given.origin))
    samples = given.inspected(console, alone=True).readable(console)
    if not len(samples):
        raise ValueError(f"{FRAME if isinstance(data, pd.DataFrame) else data} holds no samples.")
    for note in inputs.notes(samples.content):
        console.note(note)
    numbers, confidences, chances = classified(load_model(run), inputs, samples, console, in_full=probabilities)
    columns = {"id": samples.ids, "predicted_label": names[numbers], "confidence": confidences.astype("float64")}
    columns |= ({"key": samples.key.values} if samples.key else {}) | inputs.beginnings(samples.content)
    columns |= {f"probability_{name}": own for name, own in zip(names, chances.T, strict=False)}
    index = data.index[pd.Index(given.ids).isin(samples.ids)] if isinstance(data, pd.DataFrame) else None
    predictions = pd.DataFrame(columns, index)
    if out is not None:
        Path(out).parent.mkdir(parents=True, exist_ok=True)
        with replacing(Path(out)) as partial:
            write_csv(predictions, partial)
    return predictions
