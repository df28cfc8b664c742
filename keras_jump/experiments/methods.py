"""Makes and trains the model of a run."""

import dataclasses
import runpy
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import layers

from keras_jump import backbones, baselines
from keras_jump.callbacks import IdentifierTableRefresh
from keras_jump.experiments import stock
from keras_jump.experiments.datasets import Task
from keras_jump.experiments.fixed_share import FixedShare
from keras_jump.experiments.runs import JUMP_PRESETS, NONE, OWN, STOCK, Run, parse_method
from keras_jump.layers import JumpAugmentation
from keras_jump.settings import PRESETS, Settings
from keras_jump.system import hardware
from keras_jump.teacher import JumpTeacher

BASELINES: dict[str, tuple[type[baselines.Baseline], dict[str, Any]]] = {
    "ce": (baselines.CrossEntropy, {}),
    "oracle": (baselines.Oracle, {}),
    "decoupling": (baselines.Decoupling, {}),
    "co-teaching": (baselines.CoTeaching, {}),
    "co-teaching-plus": (baselines.CoTeachingPlus, {}),
    "pencil": (baselines.PENCIL, {}),
    "sprl": (baselines.SPRL, {}),
    "fine": (baselines.FINE, {}),
    "topofilter": (baselines.TopoFilter, {}),
    "dividemix": (baselines.DivideMix, {}),
    "dividemix-one-net-test": (baselines.DivideMix, {"ensemble": False}),
    "dividemix-no-co-training": (baselines.DivideMix, {"co_training": False}),
    "j-co-teaching": (baselines.JCoTeaching, {}),
    "j-dividemix": (baselines.JDivideMix, {}),
}
METHODS = (*JUMP_PRESETS, *BASELINES, *STOCK)
JUMP_OPTIONS = ("refresh_rate", "trusted", *(field.name for field in dataclasses.fields(Settings)))
USUAL_NOISE_RATE = 0.3  # For the methods that need one, where the true labels are not known.


def baseline_class(name: str) -> tuple[type[baselines.Baseline], dict[str, Any]]:
    """One of `BASELINES`, or the subclass of `Baseline` that a Python file defines."""
    if name in BASELINES:
        return BASELINES[name]
    if not name.endswith(".py") or not Path(name).is_file():
        raise ValueError(f"Unknown method {name!r}. Choose from {', '.join(METHODS)}, or give a .py file of your own.")
    classes = [value for value in runpy.run_path(name, run_name="own_method").values() if isinstance(value, type)]
    own = [kind for kind in classes if issubclass(kind, baselines.Baseline) and kind.__module__ == "own_method"]
    if len(own) != 1:
        raise ValueError(f"{name} defines {len(own)} subclasses of `kj.baselines.Baseline`. It must define one.")
    return own[0], {}


def check(run: Run) -> None:
    """Refuses a method, option or backbone that does not exist."""
    known = list(JUMP_OPTIONS) if run.name in JUMP_PRESETS else []
    if run.name not in (*JUMP_PRESETS, *STOCK):
        known = baseline_class(run.name)[0].option_names()
    if unknown := set(parse_method(run.method)[1]) - {*known, *vars(run)}:
        raise ValueError(f"{run.name} has no option {min(unknown)!r}. It has: {', '.join(known) or 'none'}.")
    stock.check_installed([run.name])
    backbones.builder(run.backbone)


def optimizer_for(run: Run) -> keras.Optimizer | None:
    """`None` leaves the choice to a baseline."""
    if run.optimizer == "sgd":
        return keras.optimizers.SGD(0.05, momentum=0.9)
    if run.optimizer == OWN and run.name not in (*JUMP_PRESETS, *STOCK):
        return None
    if run.optimizer == OWN and run.paper:
        lighter = run.recipe == "cifar100" and run.noise in ("sym:0.5", "sym:0.8")
        return keras.optimizers.SGD(run.paper.rates[0], weight_decay=5e-4 if lighter else run.paper.weight_decay)
    return keras.optimizers.Adam()


def backbone_for(run: Run, task: Task) -> keras.Model:
    """The backbone, behind the scaling of its inputs: by channel for the paper's recipes, else bytes to 0..1."""
    shape, sample = task.x.shape[1:], task.x[:: max(1, len(task.x) // 500)]
    backbone = backbones.get(run.backbone, shape)
    if run.paper:
        axes = tuple(range(sample.ndim - 1))
        scaling = layers.Normalization(mean=sample.mean(axes), variance=sample.var(axes))
    elif sample.dtype == "uint8":
        scaling = layers.Rescaling(1 / 255)
    else:
        return backbone
    return keras.Sequential([keras.Input(shape), scaling, backbone])


def _augmentation(run: Run) -> keras.Layer | None:
    magnitude = run.paper.magnitude if run.paper else 5
    return None if run.augment == NONE else JumpAugmentation(run.augment, magnitude=magnitude, seed=run.seed)


def _for_noise(run: Run, task: Task) -> dict[str, Any]:
    """What the baselines' authors set by the kind and rate of the noise."""
    kind = run.noise.partition(":")[0]
    rate = USUAL_NOISE_RATE if task.truth is None else float(task.wrong.mean())
    options: dict[str, Any] = {"noise_rate": rate}
    if kind in ("asym", "pairflip"):
        options |= {"resistance": 50.0, "confidence_penalty": True, "unlabelled_weight": 0.0}
    elif task.truth is not None and rate < 0.25:
        options |= {"unlabelled_weight": 0.0}
    if rate > 0.7:
        options |= {"links": 32}
    if rate > 0.8:
        options |= {"unlabelled_weight": 50.0, "threshold": 0.6, "loss_epochs": 5}
    return options


def _teacher(run: Run, task: Task, callbacks: list[Any]) -> JumpTeacher:
    options, preset = run.options, PRESETS[JUMP_PRESETS[run.name]]
    if rate := options.pop("refresh_rate", None):
        callbacks.append(IdentifierTableRefresh(rate))
    if paper := run.paper:
        preset = dataclasses.replace(preset, warmup_share=max(preset.warmup_share, paper.warmup_epochs / paper.epochs))
        options.setdefault("predict_with", paper.predict_with if run.name == "jump-paper" else "classifier")
        if run.optimizer == OWN:
            callbacks.append(keras.callbacks.LearningRateScheduler(lambda epoch: paper.rate_at(epoch / run.epochs)))
    share = options.pop("trusted", None)
    arguments: dict[str, Any] = {"preset": dataclasses.replace(preset, **options), "head_width": run.head_width or None}
    arguments |= {"backbone": backbone_for(run, task), "num_classes": task.num_classes, "augment": _augmentation(run)}
    return JumpTeacher(**arguments) if share is None else FixedShare(share, **arguments)


def train(run: Run, task: Task, callbacks: list[Any]) -> stock.Trained:
    """The trained model, and its label report if it makes one."""
    fitting: dict[str, Any] = {"batch_size": run.batch_size, "epochs": run.epochs, "verbose": 0}
    if run.name in STOCK:

        def parts() -> tuple[keras.Model, keras.Optimizer]:
            stack = filter(None, (_augmentation(run), backbone_for(run, task)))
            backbone, optimizer = keras.Sequential([keras.Input(task.x.shape[1:]), *stack]), optimizer_for(run)
            averages = run.average_weights or run.name == "plain-early-stopping"
            return backbone, stock.averaging(optimizer) if averages else optimizer

        return getattr(stock, run.name.replace("-", "_"))(parts, task, fitting, callbacks)
    model: Any
    if run.name in JUMP_PRESETS:
        model = _teacher(run, task, callbacks := list(callbacks))
    else:
        kind, variant = baseline_class(run.name)
        options = {key: value for key, value in _for_noise(run, task).items() if key in kind.option_names()}
        options |= variant | run.options
        model = kind(backbone_for(run, task), task.num_classes, augment=_augmentation(run), **options)
        fitting["trusted"] = ~task.wrong if run.name == "oracle" else None
    if run.paper and run.paper.balanced_steps and len(task.x) > run.paper.balanced_steps * run.batch_size:
        weights = len(task.x) / task.num_classes / np.maximum(np.bincount(task.labels, minlength=task.num_classes), 1)
        fitting |= {"steps_per_epoch": run.paper.balanced_steps, "class_weight": dict(enumerate(weights))}
    model.compile(optimizer_for(run), **hardware.compile_options())
    model.fit(task.x, task.labels, callbacks=callbacks, **fitting)
    return model, model.label_report() if isinstance(model, JumpTeacher) else None
