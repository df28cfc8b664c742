"""Plants wrong labels in scikit-learn's handwritten digits, and finds them again."""

import dataclasses
from pathlib import Path

import keras
import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from keras_jump import backbones, noise
from keras_jump.experiments import stock
from keras_jump.experiments.datasets import Task
from keras_jump.workflow.checking.dataset import checked
from keras_jump.workflow.console import Console
from keras_jump.workflow.options import Options
from keras_jump.workflow.reading.arrays import Array
from keras_jump.workflow.reading.samples import Samples
from keras_jump.workflow.run_folder import RunFolder
from keras_jump.workflow.training import train_on

EPOCHS, BATCH_SIZE = 40, 32


@dataclasses.dataclass(frozen=True)
class DemoResult:
    samples: int
    planted: int
    flagged: int
    found: int
    plain_accuracy: float
    jump_accuracy: float


def demo_task() -> Task:
    digits = load_digits()
    images = (255 - digits.images * 255 / 16).astype("uint8")[..., None]
    x, x_test, truth, y_test = train_test_split(images, digits.target, test_size=0.3, random_state=0)
    return Task(x, noise.symmetric(truth, 0.4, seed=0), truth, x_test, y_test, 10)


def demo(out: str | Path, *, overwrite: bool = False) -> DemoResult:
    """Trains one model plainly and one as `train` does, and writes the second's files into `out`."""
    task, folder = demo_task(), RunFolder(out)
    if not overwrite:
        folder.check_free()

    def parts() -> tuple[keras.Model, keras.Optimizer]:
        shape = task.x.shape[1:]
        scaling = keras.layers.Normalization(mean=task.x.mean(), variance=task.x.var())
        return keras.Sequential([keras.Input(shape), scaling, backbones.mlp(shape)]), keras.optimizers.Adam()

    keras.utils.set_random_seed(0)
    plain, _ = stock.plain(parts, task, {"batch_size": BATCH_SIZE, "epochs": EPOCHS, "verbose": 0}, [])
    splits = Samples.numbered(Array(task.x), task.labels), Samples.numbered(Array(task.x_test), task.y_test)
    options = Options(backbone="mlp", epochs=EPOCHS, batch_size=BATCH_SIZE)
    data = checked("digits with planted errors", *splits, (), options, console := Console(False))
    result = train_on(data, folder, options, console, overwrite)
    report = result.label_report()
    return DemoResult(
        samples=len(task.x),
        planted=int(task.wrong.sum()),
        flagged=result.flagged,
        found=int(task.wrong[report["id"][report["is_label_issue"]]].sum()),
        plain_accuracy=float(np.mean(plain.predict_on_batch(task.x_test).argmax(axis=1) == task.y_test)),
        jump_accuracy=result.test_accuracy or 0,
    )
