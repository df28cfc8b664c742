"""Plants wrong labels in scikit-learn's handwritten digits, and finds them again."""

import dataclasses
from pathlib import Path

import keras

from keras_jump.callbacks import SelectionMonitor
from keras_jump.experiments import methods
from keras_jump.experiments.bench import measure
from keras_jump.experiments.datasets import make_task
from keras_jump.report import write_csv

OUTPUTS = ("model.keras", "labels.csv", "tensorboard")


@dataclasses.dataclass(frozen=True)
class DemoResult:
    samples: int
    planted: int
    flagged: int
    found: int
    plain_accuracy: float
    jump_accuracy: float


def demo(out: str | Path, *, overwrite: bool = False) -> DemoResult:
    """Trains one model plainly and one with `JumpTeacher`, and writes `OUTPUTS` for the second into `out`."""
    out = Path(out)
    if not overwrite and any((out / name).exists() for name in OUTPUTS):
        raise FileExistsError(f"{out} already holds a run. Choose another folder, or overwrite it with --overwrite.")
    out.mkdir(parents=True, exist_ok=True)
    for old_log in out.glob("tensorboard/events.out.tfevents.*"):
        old_log.unlink()
    task, recipe = make_task("digits", "sym:0.4", seed=0), methods.Recipe(epochs=40, batch_size=32)
    keras.utils.set_random_seed(0)
    plain = methods.cross_entropy(task, recipe)
    taught = methods.jump(task, recipe, "default", SelectionMonitor(out / "tensorboard", true_labels=task.truth))
    report = taught.model.label_report()
    write_csv(report, out / "labels.csv")
    taught.model.classifier().save(out / "model.keras")
    flagged = report["id"][report["is_label_issue"]]
    return DemoResult(
        samples=len(task.x),
        planted=int(task.wrong.sum()),
        flagged=len(flagged),
        found=int(task.wrong[flagged].sum()),
        plain_accuracy=measure(task, plain)["accuracy"],
        jump_accuracy=measure(task, taught)["accuracy"],
    )
