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
from helpers import blobs, run_python, table_file, tensorflow_only

from keras_jump.experiments.bench import bench
from keras_jump.experiments.demo import demo, demo_task

pytestmark = tensorflow_only
ROOT = Path(__file__).parents[1]


def keras_jump(*arguments, **options):
    program = shutil.which("keras-jump", path=Path(sys.executable).parent)
    environment = {name: value for name, value in os.environ.items() if name != "TF_CPP_MIN_LOG_LEVEL"}
    return subprocess.run([program, *map(str, arguments)], capture_output=True, text=True, env=environment, **options)


@pytest.mark.slow
def test_demo(tmp_path):
    done = keras_jump("demo", "--out", tmp_path)
    assert done.returncode == 0 and done.stderr == ""
    plain, taught = (float(share) for share in re.findall(r"([\d.]+)%", done.stdout))
    assert taught > max(93, plain + 10)

    task, report = demo_task(), pd.read_csv(tmp_path / "labels.csv")
    found = task.wrong[report["id"][report["is_label_issue"]]].sum()
    assert f"found:       {found} of {task.wrong.sum()}" in done.stdout and found > 0.85 * task.wrong.sum()
    model = keras.saving.load_model(tmp_path / "model.keras")
    assert (model.predict(task.x_test, verbose=0).argmax(1) == task.y_test).mean() > 0.93
    assert list(tmp_path.glob("tensorboard/events.*")) and "data:image/png" in (tmp_path / "report.html").read_text()
    with pytest.raises(FileExistsError, match="--overwrite"):
        demo(tmp_path)


def test_train_and_predict(tmp_path):
    table, truth = table_file(tmp_path / "data.csv")
    done = keras_jump("train", "data.csv", "--out", "run", "--epochs", 8, "--ignore-column", "X4", cwd=tmp_path)
    assert done.returncode == 0 and done.stderr == "" and "Numbers:       size, x1, x2, x3\n" in done.stdout
    estimate = float(re.search(r"can see about ([\d.]+)%", done.stdout)[1])
    assert "cannot see mistakes that follow a pattern" in done.stdout
    assert estimate == pytest.approx(100 * (table["label"] != truth).mean(), abs=4)
    assert keras_jump("predict", "run", "data.csv", "--out", "p.csv", cwd=tmp_path).returncode == 0
    predicted = pd.read_csv(tmp_path / "p.csv", dtype=str)["predicted_label"].str.removeprefix("'")
    assert (predicted == truth).mean() > 0.95


def test_help_does_not_load_keras():
    program = "import sys; from keras_jump_cli.main import commands; commands(['-h'], standalone_mode=False)"
    assert "demo" in run_python("-c", f"{program}; assert not {{'keras', 'numpy'}} & set(sys.modules)")


@pytest.mark.slow
def test_bench_repeats_no_run_and_carries_on_past_a_failed_one(tmp_path):
    data, test = blobs(), blobs(seed=1)
    np.savez(tmp_path / "d.npz", x_train=data.x, y_train=data.truth, x_test=test.x, y_test=test.truth, crowd=data.y)
    (tmp_path / "out").mkdir()
    (tmp_path / "out/results.csv").write_text(  # As the first release wrote it.
        "method,noise,seed,dataset,limit,backbone,epochs,batch_size,optimizer,head_width,backend,seconds,accuracy\n"
        "oracle,crowd,0,d.npz,0,mlp,6,32,adam,0,tensorflow,1.5,0.625\n"
    )
    command = ["bench", "--dataset", "d.npz", "--noise", "crowd", "--epochs", 6, "--batch-size", 32, "--out", "out"]
    done = keras_jump(*command, "--method", "oracle,ce:learning_rate=1e30,jump", cwd=tmp_path)
    assert done.returncode == 1 and "1 of 3 runs failed" in done.stderr and "62.50%" in done.stdout
    results = pd.read_csv(tmp_path / "out/results.csv")
    old, failed, jump = (row for _, row in results.iterrows())
    assert old["accuracy"] == 0.625 and "NaN" in failed["error"].replace("nan", "NaN")
    assert jump["accuracy"] > 0.97 and min(jump[["f1", "precision", "recall"]]) > 0.9
    assert jump["wrong"] == pytest.approx(data.wrong.mean()) and f"keras={keras.__version__}" in jump["versions"]
    history = pd.read_csv(tmp_path / "out" / jump["folder"] / "history.csv")
    assert jump["best_accuracy"] == history["test_accuracy"].max() and len(history) == 6
    assert {"accuracy.png", "time.png", "summary.csv", "tensorboard"} <= {p.name for p in (tmp_path / "out").iterdir()}
    again = bench(str(tmp_path / "d.npz"), ["crowd"], ["jump"], tmp_path / "out", epochs=6, batch_size=32)
    assert again["seconds"][0] == pytest.approx(jump["seconds"], abs=1e-9)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["trian"], "No such command"),
        (["train", "data.csv"], "Missing option '--out'"),
        (["train", "data.csv", "--out", "x"], "no file, folder or TFDS data set named data.csv"),
    ],
)
def test_mistakes_take_one_line(tmp_path, arguments, message):
    done = keras_jump(*arguments, cwd=tmp_path)
    assert done.returncode != 0 and message in done.stderr and done.stderr.count("\n") == 1


@pytest.mark.parametrize("example", ["arrays.py", "tf_data.py"])
@pytest.mark.slow
def test_examples_find_their_planted_errors(example, tmp_path):
    share = re.search(
        r"([\d.]+)% of the flagged labels are wrong", run_python(ROOT / "examples" / example, cwd=tmp_path)
    )
    assert float(share[1]) > 80
