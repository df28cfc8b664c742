"""What decides one run of a benchmark."""

import dataclasses
import json
import re
import zlib
from pathlib import Path
from typing import Any

from keras_jump.experiments.datasets import short_name
from keras_jump.experiments.recipes import PUBLISHED, RECIPES, SHORT_RUNS, Recipe
from keras_jump.settings import Settings
from keras_jump.system import hardware

NONE, OWN, SHORT = "none", "own", "short"
JUMP_PRESETS = {"jump": "default", "jump-semi": "semi", "jump-paper": "paper"}
STOCK = ("plain", "plain-early-stopping", "plain-two-heads", "cleanlab")  # Trained by Keras's own `fit`.
# Columns only where they are set, so that older rows are known again.
OPTIONAL = ("test_limit", "average_weights", "validate")


def parse_method(method: str) -> tuple[str, dict[str, Any]]:
    """Splits `NAME:option=value:option=value`. A value that is not JSON is a string."""
    name, *parts = re.split(r":(?=\w+=)", method)
    options = {}
    for key, _, text in (part.partition("=") for part in parts):
        try:
            options[key] = json.loads(text)
        except json.JSONDecodeError:
            options[key] = text
    return name, options


@dataclasses.dataclass(frozen=True)
class Run:
    """One method on one noisy set. Its fields are the first columns of `results.csv`; 0 stands for the default."""

    method: str
    noise: str
    seed: int
    dataset: str
    limit: int
    recipe: str
    backbone: str
    epochs: int
    batch_size: int
    optimizer: str
    augment: str
    head_width: int
    dtype: str
    test_limit: int = 0
    average_weights: bool = False
    validate: bool = False

    @classmethod
    def resolve(cls, method: str, noise: str, seed: int, dataset: str, **given: Any) -> "Run":
        """Fills in what is not `given`: from the data set's recipe, and then from the method's own settings."""
        name, options = parse_method(method)
        given = {key: value for key, value in given.items() if value is not None}
        by_name = short_name(dataset) in RECIPES and not dataset.lower().endswith(".npz")
        recipe = given.setdefault("recipe", short_name(dataset) if by_name else NONE)
        if recipe not in (known := (NONE, SHORT, *RECIPES)):
            raise ValueError(f"There is no recipe {recipe!r}. Choose from {', '.join(known)}.")
        jumps = name in JUMP_PRESETS
        usual: dict[str, Any] = {
            "limit": 0,
            "backbone": "mlp",
            "epochs": 30,
            "batch_size": 128,
            "augment": NONE,
            "head_width": 0,
        }
        usual["optimizer"] = "adam" if name in (*STOCK, "oracle") or (jumps and recipe not in RECIPES) else OWN
        if paper := RECIPES.get(recipe):
            usual |= {"backbone": paper.backbone, "epochs": paper.epochs, "augment": "blended" if jumps else "weak"}
            usual["batch_size"] = paper.batch_size
        usual |= _of_recipe(recipe, name)
        fields = {field.name for field in dataclasses.fields(cls)}
        chosen = {key: value for key, value in (usual | given | options).items() if key in fields}
        chosen.setdefault("dtype", hardware.best_precision(chosen["backbone"]))
        return cls(method, noise, seed, dataset, **chosen)

    @property
    def name(self) -> str:
        return parse_method(self.method)[0]

    @property
    def options(self) -> dict[str, Any]:
        """Those of the recipe and of `method` that are for the model."""
        averaging = {"average_momentum": Settings.average_momentum} if self.average_weights else {}
        usual = _of_recipe(self.recipe, self.name) | averaging
        return {key: value for key, value in (usual | parse_method(self.method)[1]).items() if key not in vars(self)}

    @property
    def paper(self) -> Recipe | None:
        return RECIPES.get(self.recipe)

    @property
    def columns(self) -> dict[str, Any]:
        named = {name: value for name, value in vars(self).items() if value or name not in OPTIONAL}
        return named | {"dataset": Path(self.dataset).name}

    @property
    def folder_name(self) -> str:
        readable = re.sub(r"[^\w.=]+", "-", f"{self.noise}_{Path(self.method).name}_seed{self.seed}")[:100]
        return f"{readable}_{zlib.crc32(json.dumps(self.columns).encode()):08x}"

    @property
    def published(self) -> float | None:
        """The published accuracy, from 0 to 1, if this run is at the paper's setting."""
        name = short_name(self.dataset)
        percent = PUBLISHED.get((name, self.noise, self.method))
        settings = {"recipe": name, "dtype": self.dtype}
        if percent and self == Run.resolve(self.method, self.noise, self.seed, self.dataset, **settings):
            return percent / 100
        return None


def _of_recipe(recipe: str, name: str) -> dict[str, Any]:
    """What a recipe changes for a baseline. The variants of DivideMix share its settings."""
    changes = RECIPES[recipe].baselines if recipe in RECIPES else SHORT_RUNS if recipe == SHORT else {}
    return changes.get("dividemix" if "dividemix" in name else name, {})
