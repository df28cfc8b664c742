"""Finds people's wrong labels among images with `train`, and with cleanlab on the same features.

python examples/against_cleanlab.py DATA.npz LABELS [SAMPLES]

The file has `x_train`, `y_train`, `x_test` and `y_test`, and people's labels in the array LABELS. Each of the peers'
figures is the best of their settings, picked with the answers in view. It needs the `hub` extra and cleanlab.
"""

import itertools
import sys
import tempfile

import numpy as np
import pandas as pd
from cleanlab.filter import find_label_issues
from cleanlab.rank import get_label_quality_scores
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, roc_auc_score
from sklearn.model_selection import cross_val_predict
from sklearn.preprocessing import StandardScaler

import keras_jump as kj
from keras_jump.workflow.checking.identities import identified
from keras_jump.workflow.console import Console
from keras_jump.workflow.features.choosing import make_plan
from keras_jump.workflow.features.pretrained import DINO
from keras_jump.workflow.options import Options
from keras_jump.workflow.reading.opening import read_labelled

STRENGTHS = (1e-4, 3e-4, 1e-3, 3e-3, 1e-2)
arrays, size = np.load(sys.argv[1]), int(sys.argv[3]) if sys.argv[3:] else 10_000
given, y_test = arrays[sys.argv[2]].ravel()[:size].astype(int), arrays["y_test"].ravel()[: size // 2]
wrong = given != arrays["y_train"].ravel()[:size]
images = [Image.fromarray(image.squeeze()) for image in (*arrays["x_train"][:size], *arrays["x_test"][: size // 2])]
table = pd.DataFrame({"image": images, "label": np.r_[given, y_test]})
is_test = table.index >= len(given)

with tempfile.TemporaryDirectory() as out:
    result = kj.train(table.assign(split=np.where(is_test, "test", "train")), out, backbone=DINO, verbose=False)
    report = result.label_report().sort_values("id")
flagged = report["is_label_issue"].to_numpy()
ours = result.test_accuracy, f1_score(wrong, flagged), roc_auc_score(wrong, -report["label_quality"])
print(f"{wrong.mean():.1%} are wrong. `train` flags {flagged.mean():.1%}, {wrong[flagged].mean():.0%} of them rightly.")

everything = identified(read_labelled(table, None, [])[0].inspected(quiet := Console(False)))
features = make_plan(everything, Options(backbone=DINO), quiet).features(everything, quiet)
x, x_test = np.split(StandardScaler().fit(features[~is_test]).transform(features), [len(given)])
models = [LogisticRegression(C=strength, max_iter=300) for strength in STRENGTHS]
held_out = [cross_val_predict(model, x, given, cv=5, method="predict_proba") for model in models]
scores = itertools.product(held_out, ("self_confidence", "normalized_margin"))
auroc = max(roc_auc_score(wrong, -get_label_quality_scores(given, own, method=name)) for own, name in scores)

rows = {"keras-jump train": ours}
for name, flags in {
    "cleanlab": [find_label_issues(given, own, n_jobs=1) for own in held_out],
    "The held-out prediction differs": [own.argmax(1) != given for own in held_out],
}.items():
    best = max(flags, key=lambda own: f1_score(wrong, own))
    accuracy = max(model.fit(x[~best], given[~best]).score(x_test, y_test) for model in models)
    rows[name] = accuracy, f1_score(wrong, best), auroc
print(pd.DataFrame(rows, index=["Test accuracy", "F1 for wrong labels", "AUROC"]).T.round(3))
