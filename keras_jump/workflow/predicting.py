"""`predict`: a run's model on new files or rows."""

from pathlib import Path

import keras
import numpy as np
import pandas as pd

from keras_jump.data.inputs import batches
from keras_jump.data.readers import one_ahead
from keras_jump.system.files import replacing
from keras_jump.workflow import migrations
from keras_jump.workflow.console import Console
from keras_jump.workflow.features import pretrained
from keras_jump.workflow.features.choosing import stored_inputs
from keras_jump.workflow.features.image_inputs import ImageInputs
from keras_jump.workflow.reading.opening import read_unlabelled
from keras_jump.workflow.review.spreadsheet import write_csv
from keras_jump.workflow.run_folder import RunFolder, parts_of

HEADER = b"id,predicted_label,confidence"


def load_model(run: str | Path) -> keras.Model:
    """The model that `train` wrote into `run`, with the faults of earlier releases' image models repaired."""
    folder = RunFolder(run)
    record, config = folder.record(), folder.model_config()
    if any(str(part.get("module")).startswith("keras_hub.") for part in parts_of(config)):
        pretrained.import_hub()
    if record["format_version"] == 1 and isinstance(inputs := stored_inputs(record["inputs"]), ImageInputs):
        return migrations.image_model_of_format_1(folder.path / "model.keras", config, inputs)
    return keras.saving.load_model(folder.path / "model.keras")


def predict(run: str | Path, data: str | Path, out: str | Path | None = None, *, verbose: bool = True) -> pd.DataFrame:
    """Classifies new samples with the model that `train` wrote into `run`.

    Args:
        data: An image, a folder of images at any depth, a table of their paths, a table with the
            columns that the model was trained on, or an `.npz`.
        out: A CSV file to write the result to. Only earlier predictions are ever replaced.

    Returns:
        A data frame with `id`, `predicted_label` (a class name) and `confidence`.
    """
    record, console = RunFolder(run).record(), Console(verbose)
    if out is not None and Path(out).exists():
        with Path(out).open("rb") as existing:
            if existing.readline(len(HEADER) + 2).strip() not in (HEADER, b""):
                raise FileExistsError(f"{out} holds something other than predictions. Choose another file for --out.")
    inputs = stored_inputs(record["inputs"])
    samples = read_unlabelled(data, inputs.column_names).inspected(console, alone=True).readable(console)
    if not len(samples):
        raise ValueError(f"{data} holds no samples.")
    raw, size = inputs.of(samples), inputs.rows_a_batch
    for note in inputs.notes(samples.content):
        console.note(note)
    model = load_model(run)
    numbers, confidences = np.zeros(len(samples), int), np.zeros(len(samples))
    for part, batch in zip(
        console.chunks("Predicting", len(samples), size), one_ahead(batches(raw, len(samples), size)), strict=True
    ):
        probabilities = model.predict_on_batch(batch)
        numbers[part], confidences[part] = probabilities.argmax(axis=1), probabilities.max(axis=1)
    labels = np.array(record["result"]["class_names"], object)[numbers]
    predictions = pd.DataFrame({"id": samples.ids, "predicted_label": labels, "confidence": confidences})
    if out is not None:
        Path(out).parent.mkdir(parents=True, exist_ok=True)
        with replacing(Path(out)) as partial:
            write_csv(predictions, partial)
    return predictions
