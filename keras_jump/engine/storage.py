"""The stored form of a run, inside `.keras` and `.weights.h5` files. docs/saving.md describes it."""

import json
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_jump import backend
from keras_jump.data.labels import Classes
from keras_jump.data.record import SampleRecord
from keras_jump.engine import paddings, surgery
from keras_jump.engine.hub import positions
from keras_jump.engine.method import Method
from keras_jump.engine.state import State

FORMAT_VERSION = 5


def _check_version(version: int) -> None:
    if version > FORMAT_VERSION:
        raise ValueError(
            f"This file has format version {version}, and this keras_jump reads up to {FORMAT_VERSION}. "
            "Upgrade keras_jump to open it."
        )


def config_of(model: keras.Model, state: State, **layers: keras.Layer | None) -> dict[str, Any]:
    """The config that every method has, with these layers, of which one is the `backbone`."""
    return {
        "format_version": FORMAT_VERSION,
        **{name: keras.saving.serialize_keras_object(layer) for name, layer in layers.items()},
        "frozen_weights": [place for place, weight in enumerate(model.backbone.weights) if not weight.trainable],
        "num_classes": state.classes.count,
        "class_names": state.classes.names,
        "seed": state.seed,
        "name": model.name,
        "dtype": model.dtype_policy.name,
    }


def arguments_from(config: dict[str, Any], *layers: str) -> dict[str, Any]:
    """Undoes `config_of`."""
    config = dict(config)
    _check_version(config.pop("format_version"))
    config |= {name: keras.saving.deserialize_keras_object(config.get(name)) for name in layers}
    surgery.freeze(config["backbone"], set(config.pop("frozen_weights", ())))  # Rebuilding thaws some models.
    return config


def _seed_states(model: keras.Model) -> list[Any]:
    """Keras leaves the state of dropout and augmentation out, and a resumed run needs it."""
    weights = {id(weight) for weight in model.weights}
    return [variable for variable in model.variables if id(variable) not in weights]


def save(model: keras.Model, state: State, store: Any) -> None:
    facts: dict[str, Any] = {"class_names": state.classes.names, "seed": state.seed, "paddings": paddings.of(model)}
    store["format_version"] = np.array(FORMAT_VERSION)
    for group in state.groups:
        for name, array in group.arrays().items():
            store[f"{group.name}.{name}"] = array
    store["seed_states"] = np.array([ops.convert_to_numpy(seed) for seed in _seed_states(model)], "int64")
    if record := state.record:
        store["ledger.labels"], store["ledger.checksums"] = record.labels, record.checksums
        facts |= {"sample_names": record.names, "augmented": record.augmented, "of_files": record.of_files}
    store["facts"] = np.frombuffer(json.dumps(facts).encode(), "uint8")


def load(model: keras.Model, state: State, method: Method, store: Any) -> None:
    arrays = {key: np.array(store[key]) for key in store.keys()}  # noqa: SIM118 (Keras's store is not iterable)
    if "format_version" not in arrays:
        raise ValueError("These weights were not saved by a keras_jump model. Load them into its backbone instead.")
    _check_version(version := int(arrays["format_version"]))
    if version < FORMAT_VERSION:
        arrays = method.migrated(arrays, version)
    held = {key for key in arrays if key.startswith(("table.", "run."))}
    if held and held != {*(f"table.{n}" for n in method.blank_row()), *(f"run.{n}" for n in method.blank_run())}:
        raise ValueError("These weights were saved under another preset. Load them into a model made as that one was.")
    facts = json.loads(arrays["facts"].tobytes())
    state.classes = Classes(state.classes.count, facts["class_names"] or state.classes.names)
    state.seed = facts["seed"]
    with backend.variable_scope(model):
        for group in state.groups:
            prefix = f"{group.name}."
            group.allocate({key.removeprefix(prefix): a for key, a in arrays.items() if key.startswith(prefix)})
    for seed, value in zip(_seed_states(model), arrays["seed_states"], strict=False):
        seed.assign(value.astype(seed.dtype))
    positions.load_exactly(model)  # Keras comes to the layers after the model that holds them.
    paddings.restore(model, facts.get("paddings"))
    state.record = None
    if "ledger.labels" in arrays:
        details = facts["sample_names"], facts["augmented"], facts.get("of_files", False)
        state.record = SampleRecord(arrays["ledger.labels"], arrays["ledger.checksums"], *details)
