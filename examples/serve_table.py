"""Serves the model of a table from a data frame, without keras_jump: `python serve_table.py run new_rows.csv`."""

import json
import sys
from pathlib import Path

import keras
import pandas as pd
import tensorflow as tf

run, frame = Path(sys.argv[1]), pd.read_csv(sys.argv[2])
record, model = json.loads((run / "run.json").read_text("utf-8")), keras.saving.load_model(run / "model.keras")

inputs = {}
for key, column in zip(record["inputs"]["keys"], record["inputs"]["columns"], strict=True):
    cells = frame[column["name"]]
    if column["kind"] == "date":
        cells = (pd.to_datetime(cells, utc=True) - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)
    if column["kind"] in ("number", "date"):
        inputs[key] = tf.constant(cells.to_numpy("float32"))
    else:
        text = cells.fillna("").astype(str)
        inputs[key] = tf.constant(list(text.str.normalize("NFKC").str.lower() if column["kind"] == "text" else text))

probabilities = pd.DataFrame(model(inputs).numpy(), columns=record["result"]["class_names"])
print(probabilities.to_csv(index=False))
