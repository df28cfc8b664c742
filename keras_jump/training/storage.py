"""The stored form of a run, inside `.keras` and `.weights.h5` files. docs/saving.md describes it."""

import json
from typing import TYPE_CHECKING, Any

import numpy as np
from keras import ops

from keras_jump import backend
from keras_jump.data.labels import Classes
from keras_jump.data.ledger import Ledger
from keras_jump.hub import positions
from keras_jump.selection.transitions import Transitions

if TYPE_CHECKING:
    from keras_jump.training.selective_model import SelectiveModel

FORMAT_VERSION = 2


def check_version(version: int) -> None:
    if version > FORMAT_VERSION:
        raise ValueError(
            f"This file has format version {version}, and this keras_jump reads up to {FORMAT_VERSION}. "
            "Upgrade keras_jump to open it."
        )


def _seed_states(model: "SelectiveModel") -> list[Any]:
    """Keras leaves the state of dropout and augmentation out, and a resumed run needs it."""
    weights = {id(weight) for weight in model.weights}
    return [variable for variable in model.variables if id(variable) not in weights]


def save(model: "SelectiveModel", store: Any) -> None:
    facts: dict[str, Any] = {"class_names": model.classes.names, "seed": model.seed}
    store["format_version"] = np.array(FORMAT_VERSION)
    for group in model.stored_groups():
        for name, array in group.arrays().items():
            store[f"{group.name}.{name}"] = array
    store["seed_states"] = np.array([ops.convert_to_numpy(state) for state in _seed_states(model)], "int64")
    if ledger := model.ledger:
        store["ledger.labels"], store["ledger.checksums"] = ledger.labels, ledger.checksums
        facts |= {"sample_names": ledger.names, "augmented": ledger.augmented, "of_files": ledger.of_files}
    store["facts"] = np.frombuffer(json.dumps(facts).encode(), "uint8")


def load(model: "SelectiveModel", store: Any) -> None:
    arrays = {key: np.array(store[key]) for key in store.keys()}  # noqa: SIM118 (Keras's store is not iterable)
    if "format_version" not in arrays:
        raise ValueError("These weights were not saved by a keras_jump model. Load them into its backbone instead.")
    check_version(int(arrays["format_version"]))
    facts = json.loads(arrays["facts"].tobytes())
    if arrays["format_version"] == 1 and "run.strictness" in arrays:  # The default rule then allowed for no noise.
        arrays |= {f"run.{name}": a for name, a in Transitions(model.run_state, model.num_classes).blank_run().items()}
    state = {key for key in arrays if key.startswith(("table.", "run."))}
    if state and state != {*(f"table.{n}" for n in model.blank_row()), *(f"run.{n}" for n in model.blank_run())}:
        raise ValueError("These weights were saved under another preset. Load them into a model made as that one was.")
    model.classes = Classes(model.classes.count, facts["class_names"] or model.classes.names)
    model.seed = facts["seed"]
    with backend.variable_scope(model):
        for group in model.stored_groups():
            prefix = f"{group.name}."
            group.allocate({key.removeprefix(prefix): a for key, a in arrays.items() if key.startswith(prefix)})
    for state, value in zip(_seed_states(model), arrays["seed_states"], strict=False):
        state.assign(value.astype(state.dtype))
    positions.load_exactly(model)  # Keras comes to the layers after the model that holds them.
    model.ledger = None
    if "ledger.labels" in arrays:
        details = facts["sample_names"], facts["augmented"], facts.get("of_files", False)
        model.ledger = Ledger(arrays["ledger.labels"], arrays["ledger.checksums"], *details)
