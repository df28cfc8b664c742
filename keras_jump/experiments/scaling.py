"""Times each way in and out, at a usual size and at ten times that."""

import contextlib
import functools
import importlib.util
import math
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pandas as pd
from PIL import Image

from keras_jump import backbones, backend, noise
from keras_jump.data.arrays import array_rows
from keras_jump.data.ids import with_ids
from keras_jump.data.source import Request
from keras_jump.system import hardware
from keras_jump.teacher import JumpTeacher
from keras_jump.workflow.features.likeness import Likeness
from keras_jump.workflow.predicting import predict
from keras_jump.workflow.review import copies, outliers
from keras_jump.workflow.training import train

Cases = Iterator[tuple[str, int, Callable[[], Any]]]  # A name, a size, and what to time.
BATCH, EPOCHS, CLASSES = 128, 5, 10


class _Batches(keras.utils.PyDataset):
    def __init__(self, x: np.ndarray, y: np.ndarray) -> None:
        super().__init__()
        self.x, self.y = x, y

    def __len__(self) -> int:
        return math.ceil(len(self.x) / BATCH)

    def __getitem__(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        rows = slice(index * BATCH, (index + 1) * BATCH)
        return self.x[rows], self.y[rows]


def _vectors(count: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    centres, truth = rng.standard_normal((CLASSES, 32), "float32"), rng.integers(CLASSES, size=count)
    return centres[truth] + rng.standard_normal((count, 32), "float32"), noise.symmetric(truth, 0.5, seed=0)


def _teacher(x: Any, y: Any = None, epochs: int = EPOCHS) -> JumpTeacher:
    teacher = JumpTeacher(backbones.mlp((32,)), CLASSES, seed=0)
    teacher.compile("adam")
    teacher.fit(x, y, batch_size=BATCH, epochs=epochs, verbose=0)
    return teacher


def _python_cases(count: int, folder: Path) -> Cases:
    (x, y), fitted = _vectors(count), []
    yield "fit, arrays", count, lambda: fitted.append(_teacher(x, y))
    if importlib.util.find_spec("tensorflow"):
        dataset = (
            with_ids(backend.tensorflow().data.Dataset.from_tensor_slices((x, y)))
            .shuffle(10_000)
            .batch(BATCH)
            .prefetch(2)
        )
        yield "fit, tf.data", count, lambda: _teacher(dataset)
    yield "fit, PyDataset", count, lambda: _teacher(_Batches(x, y))
    teacher = fitted[0]
    yield "predict", count, lambda: teacher.predict(x, batch_size=BATCH, verbose=0)
    yield "label_report", count, teacher.label_report
    yield "save", count, lambda: teacher.save(folder / "teacher.keras")
    wide = np.tanh(x @ np.random.default_rng(0).standard_normal((32, 768), "float32") / 4)
    likeness = Likeness(np.arange(count), wide, by_angle=True, looks=wide)
    yield "copies and outliers, 768 features", count, lambda: outliers.isolation(likeness, copies.originals(likeness))

    request = Request(array_rows(x, y, None, teacher.state.classes)[0], np.arange(BATCH), BATCH)
    rows = max(BATCH, count**3 // 10**8)  # Ten thousand, then ten million.
    teacher.state.table.reset(rows, teacher._preset.blank_row())
    teacher._steps.refresh()
    teacher._steps.run("train_step", [request])
    yield (
        "1,000 steps, by the table's rows",
        rows,
        lambda: float(teacher._steps.run("train_step", [request] * 1000)["loss"]),
    )


def _file_cases(count: int, folder: Path) -> Cases:
    x, y = _vectors(rows := count // 2)
    pd.DataFrame(x.round(3)).assign(kind=np.array(list("abc"))[y % 3], label=y).to_csv(folder / "t.csv", index=False)
    yield "train, table", rows, functools.partial(train, folder / "t.csv", folder / "table", verbose=False)
    yield "predict, table", rows, functools.partial(predict, folder / "table", folder / "t.csv", verbose=False)
    x, y = _vectors(images := count // 50)
    for number, (values, label) in enumerate(zip(x, y, strict=True)):
        (path := folder / "images" / str(label) / f"{number}.jpg").parent.mkdir(parents=True, exist_ok=True)
        pixels = (128 + 40 * values[:27]).clip(0, 255).astype("uint8").reshape(3, 3, 3)
        Image.fromarray(pixels).resize((500, 375)).save(path)
    options: dict[str, Any] = {"backbone": "small-cnn", "image_size": 224, "epochs": 1, "verbose": False}
    yield "train, images at 224 px", images, functools.partial(train, folder / "images", folder / "run", **options)
    yield "predict, images", images, functools.partial(predict, folder / "run", folder / "images", verbose=False)


@contextlib.contextmanager
def _watching_memory() -> Iterator[list[float]]:
    readings, done = [hardware.memory()], threading.Event()

    def watch() -> None:
        while not done.wait(0.05):
            readings.append(hardware.memory())

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield readings
    finally:
        done.set()


def scaling(usual: int = 10_000) -> pd.DataFrame:
    """For each interface, on random data: the seconds, and how far the process's memory rose, at both sizes."""
    rows = []
    _teacher(*_vectors(256), epochs=2)  # A process pays for some things only once.
    for count in (usual, 10 * usual):
        with tempfile.TemporaryDirectory() as folder:
            for cases in (_python_cases, _file_cases):
                for name, size, work in cases(count, Path(folder)):
                    with _watching_memory() as memory:
                        start = time.perf_counter()
                        work()
                    rise = (max(memory) - memory[0]) / 1e6
                    rows.append({"case": name, "size": size, "seconds": time.perf_counter() - start, "added_mb": rise})
    small, large = pd.DataFrame(rows[: len(rows) // 2]), pd.DataFrame(rows[len(rows) // 2 :])
    return small.merge(large, on="case", suffixes=("", "_large"))
