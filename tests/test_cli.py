import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
from helpers import blobs, run_python, tensorflow_only

from keras_jump.experiments.datasets import make_task
from keras_jump.report import write_csv

pytestmark = tensorflow_only
ROOT = Path(__file__).parents[1]


def keras_jump(*arguments, **options):
    program = shutil.which("keras-jump", path=Path(sys.executable).parent)
    environment = {name: value for name, value in os.environ.items() if name != "TF_CPP_MIN_LOG_LEVEL"}
    return subprocess.run([program, *map(str, arguments)], capture_output=True, text=True, env=environment, **options)


def test_demo(tmp_path):
    done = keras_jump("demo", "--out", tmp_path)
    assert done.returncode == 0 and done.stderr == ""
    plain, taught = (float(share) for share in re.findall(r"([\d.]+)%", done.stdout))
    assert taught > max(93, plain + 10)

    task, report = make_task("digits", "sym:0.4", seed=0), pd.read_csv(tmp_path / "labels.csv")
    found = task.wrong[report["id"][report["is_label_issue"]]].sum()
    assert f"found:       {found} of {task.wrong.sum()}" in done.stdout and found > 0.85 * task.wrong.sum()
    model = keras.saving.load_model(tmp_path / "model.keras")
    assert (model.predict(task.x_test, verbose=0).argmax(1) == task.y_test).mean() > 0.93
    assert list(tmp_path.glob("tensorboard/events.*"))

    again = keras_jump("demo", "--out", tmp_path)
    assert again.returncode == 1 and "--overwrite" in again.stderr and again.stderr.count("\n") == 1


def test_help_does_not_load_keras():
    program = "import sys; from keras_jump_cli.main import commands; commands(['-h'], standalone_mode=False)"
    assert "demo" in run_python("-c", f"{program}; assert not {{'keras', 'numpy'}} & set(sys.modules)")


def test_bench_gives_all_methods_the_same_labels_and_repeats_no_run(tmp_path):
    data, test = blobs(), blobs(seed=1)
    np.savez(tmp_path / "d.npz", x_train=data.x, y_train=data.truth, x_test=test.x, y_test=test.truth, crowd=data.y)
    command = ["bench", "--dataset", "d.npz", "--noise", "crowd", "--epochs", 6, "--batch-size", 32, "--out", "out"]
    assert keras_jump(*command, "--method", "jump", cwd=tmp_path).returncode == 0
    first = pd.read_csv(tmp_path / "out/results.csv")
    assert "oracle" in keras_jump(*command, "--method", "oracle,jump", cwd=tmp_path).stdout
    results = pd.read_csv(tmp_path / "out/results.csv")
    assert list(results["method"]) == ["jump", "oracle"] and results["seconds"][0] == first["seconds"][0]
    assert list(results["wrong"]) == pytest.approx([data.wrong.mean()] * 2)
    assert (results["accuracy"] > 0.97).all() and results["f1"][0] > 0.9


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["trian"], "No such command"),
        (["bench", "--dataset", "wine", "--noise", "sym:40", "--out", "x"], "0.4 for 40%"),
    ],
)
def test_mistakes_take_one_line(tmp_path, arguments, message):
    done = keras_jump(*arguments, cwd=tmp_path)
    assert done.returncode != 0 and message in done.stderr and done.stderr.count("\n") == 1


def test_labels_stay_text_in_a_spreadsheet(tmp_path):
    write_csv(pd.DataFrame({"label": ["=1+1", "@x", "-3", "é"], "quality": [-0.5, 1, 1, 1]}), tmp_path / "t.csv")
    assert (tmp_path / "t.csv").read_text("utf-8").split() == ["label,quality", "'=1+1,-0.5", "'@x,1", "-3,1", "é,1"]


@pytest.mark.parametrize("example", sorted((ROOT / "examples").glob("*.py")), ids=lambda path: path.name)
def test_examples_find_their_planted_errors(example, tmp_path):
    share = re.search(r"([\d.]+)% of the flagged labels are wrong", run_python(example, cwd=tmp_path))
    assert float(share[1]) > 80
