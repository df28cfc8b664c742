"""Plants copies, leaks and off-topic samples, and counts the errors of `train` and of cleanlab's Datalab.

python examples/against_datalab.py DATA OTHER [SAMPLES]

Both are `.npz` files of images, or CSV files with `text` and `true_label`. Samples of OTHER, under random labels, are
the off-topic ones. Datalab gets the features that the run has. It needs `pip install "cleanlab[datalab]"`.
"""

import io
import sys
import tempfile

import numpy as np
import pandas as pd
from cleanlab import Datalab
from PIL import Image

import keras_jump as kj
from keras_jump.workflow.checking.identities import identified
from keras_jump.workflow.console import Console
from keras_jump.workflow.features.choosing import make_plan
from keras_jump.workflow.options import Options
from keras_jump.workflow.reading.opening import read_labelled
from keras_jump.workflow.review.neighbours import narrowed

rng, size = np.random.default_rng(0), int(sys.argv[3]) if sys.argv[3:] else 2000


def drawn(path, count):
    if path.endswith(".npz"):
        arrays = np.load(path)
        x, y = arrays["x_train"], arrays["y_train"].ravel()
    else:
        x, y = pd.read_csv(path).drop_duplicates("text")[["text", "true_label"]].to_numpy().T
    rows = rng.choice(len(x), count, replace=False)
    return list(x[rows]), y[rows]


def like(sample, model):
    if isinstance(model, str):
        return sample
    image = sample if isinstance(sample, Image.Image) else Image.fromarray(sample.squeeze())
    return np.asarray(image.convert("RGB" if model.shape[-1] == 3 else "L").resize(model.shape[1::-1])).reshape(
        model.shape
    )


def altered(sample):
    """A text in capitals, with a mark added or with a letter lost; an image resized and compressed."""
    if isinstance(sample, str):
        place = rng.integers(len(sample))
        return [sample.upper(), f"{sample}!", sample[:place] + sample[place + 1 :]][rng.integers(3)]
    side, encoded = round(len(sample) * rng.choice([0.75, 1.5, 2])), io.BytesIO()
    Image.fromarray(sample.squeeze()).resize((side, side)).save(encoded, "jpeg", quality=int(rng.integers(50, 96)))
    return like(Image.open(encoded), sample)


(x, y), planted = drawn(sys.argv[1], size), size // 50
x += [*map(altered, x[: 2 * planted]), *(like(other, x[0]) for other in drawn(sys.argv[2], planted)[0])]
y, rows = np.r_[y, y[: 2 * planted], rng.choice(y, planted)], np.arange(len(x))
is_leak = (rows >= size + planted) & (rows < size + 2 * planted)
is_test = is_leak | ((rows >= 0.8 * size) & (rows < size))
truth = {"copies": (rows < planted) | ((rows >= size) & (rows < size + planted)), "leaks": is_leak}
truth["off-topic"] = rows >= size + 2 * planted

with tempfile.TemporaryDirectory() as out:
    samples = x if isinstance(x[0], str) else [Image.fromarray(image.squeeze()) for image in x]
    table = pd.DataFrame({"text" if isinstance(x[0], str) else "image": samples, "label": y})
    result = kj.train(table.assign(split=np.where(is_test, "test", "train")), out, verbose=False)
    report = pd.concat([result.label_report(), result.test_report()]).set_index("id").sort_index()
    ours = report["duplicate_of"].fillna(report.index.to_series()).to_numpy(int), report["is_outlier"].to_numpy()

everything = identified(read_labelled(table, None, [])[0].inspected(quiet := Console(False)))
plan = make_plan(everything, Options(), quiet)
features = narrowed(plan.likeness([everything], [plan.features(everything, quiet)]).topics, 4096)

lab = Datalab({"label": y})
lab.find_issues(features=features, issue_types={"near_duplicate": {}, "outlier": {}})
sets = lab.get_info("near_duplicate")["near_duplicate_sets"]
theirs = np.array([min([row, *own]) for row, own in enumerate(sets)]), lab.issues["is_outlier_issue"].to_numpy()

for name, (originals, off_topic) in {"keras_jump": ours, "Datalab": theirs}.items():
    in_training = np.bincount(originals[~is_test], minlength=len(x))[originals]
    found = {"copies": ~is_test & (in_training > 1), "leaks": is_test & (in_training > 0), "off-topic": off_topic}
    errors = (
        f"{kind}: {(truth[kind] & ~own).sum()} missed, {(own & ~truth[kind]).sum()} false"
        for kind, own in found.items()
    )
    print(f"{name:>10}:", "; ".join(errors))
