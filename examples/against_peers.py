"""Times `keras-jump train` against what people would run instead. Each side is a new process, timed from start to end.

python examples/against_peers.py table|texts|photos TRAIN [TEST]

A table has its labels in the column `label`, and texts are in the column `text`. The peers need cleanlab and
sentence-transformers. If another environment has those, name its Python in PEER_PYTHON.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def with_cleanlab(model, features, labels, training_rows):
    from cleanlab.classification import CleanLearning

    classes = labels.astype("category").cat.codes.to_numpy("int64")
    cleaned = CleanLearning(model, seed=0).fit(features[:training_rows], classes[:training_rows])
    print(f"Flagged: {cleaned.get_label_issues()['is_label_issue'].mean():.1%}")
    if len(classes) > training_rows:
        print(f"Test accuracy: {cleaned.score(features[training_rows:], classes[training_rows:]):.1%}")


def rows_of(files):
    import pandas as pd

    parts = [pd.read_csv(file) for file in files]
    return pd.concat(parts, ignore_index=True), len(parts[0])


def table(*files):
    """Boosted trees in cleanlab's five folds, and once more without the flagged rows."""
    from sklearn.ensemble import HistGradientBoostingClassifier

    rows, count = rows_of(files)
    labels, named = rows.pop("label"), rows.select_dtypes(exclude="number").columns
    rows = rows.assign(**{name: rows[name].astype("category").cat.codes for name in named})
    trees = HistGradientBoostingClassifier(categorical_features=rows.columns.isin(named), random_state=0)
    with_cleanlab(trees, rows.to_numpy("float64"), labels, count)


def texts(*files):
    """The same encoder, on as many tokens, and then logistic regression in the same way."""
    from sentence_transformers import SentenceTransformer
    from sklearn.linear_model import LogisticRegression

    rows, count = rows_of(files)
    encoder = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
    encoder.max_seq_length = 128
    with_cleanlab(LogisticRegression(C=10, max_iter=300), encoder.encode(list(rows["text"])), rows["label"], count)


def photos(*folders):
    """Only the features of the same network at 224 pixels, in bfloat16 if the CPU has it."""
    import numpy as np
    import torch
    from PIL import Image
    from transformers import AutoModel

    files = [file for folder in folders for file in sorted(Path(folder).glob("*/*"))]
    network = AutoModel.from_pretrained("facebook/dinov2-small").eval()
    with torch.inference_mode(), torch.autocast("cpu", enabled=torch.cpu._is_avx512_bf16_supported()):
        for start in range(0, len(files), 32):
            images = [Image.open(file).convert("RGB").resize((224, 224)) for file in files[start : start + 32]]
            network(torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2) / 127.5 - 1)


def seconds_of(*command, **variables):
    start = time.perf_counter()
    subprocess.run(command, check=True, env=os.environ | variables)
    return time.perf_counter() - start


if __name__ == "__main__":
    kind, *data = sys.argv[1:]
    if "IS_PEER" in os.environ:
        sys.exit({"table": table, "texts": texts, "photos": photos}[kind](*data))
    with tempfile.TemporaryDirectory() as scratch:  # As Keras's home too, so that no features are cached.
        options = ["--out", f"{scratch}/run", *(["--test", data[1]] if data[1:] else [])]
        ours = seconds_of(
            str(Path(sys.executable).with_name("keras-jump")), "train", data[0], *options, KERAS_HOME=scratch
        )
    theirs = seconds_of(os.environ.get("PEER_PYTHON", sys.executable), __file__, kind, *data, IS_PEER="1")
    print(f"keras-jump train: {ours:.0f} s. The peer: {theirs:.0f} s. Our speed: {theirs / ours:.2f} times the peer's.")
