"""The rules of docs/development.md, checked on the source."""

import ast
import re
from pathlib import Path

import keras
import pytest
from helpers import backbone

import keras_jump as kj

ROOT = Path(__file__).parents[1]
SOURCES = {path.relative_to(ROOT / "keras_jump"): path.read_text("utf-8") for path in ROOT.glob("keras_jump/**/*.py")}
ROOMS = (
    "__init__ experiments workflow teacher baselines callbacks selection engine data settings backbones noise layers"
)
ORDER = [*ROOMS.split(), "system", "backend"]
PYTHONS = {"_replace", "_exit"}


def room(path):
    return path.parts[0].removesuffix(".py")


def test_imports_point_down_the_list():
    for path, source in SOURCES.items():
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("keras_jump"):
                for name in node.module.split(".")[1:2] or [alias.name for alias in node.names]:
                    assert ORDER.index(name) >= ORDER.index(room(path)), f"{path} imports {name}"


def test_only_the_backend_folder_tells_backends_apart_or_uses_private_names():
    ours = {name for source in SOURCES.values() for name in re.findall(r"(?:def |self\.|^    )(_\w+)", source, re.M)}
    checked = (ROOT / "tests/test_keras_internals.py").read_text("utf-8")
    for path, source in SOURCES.items():
        used = {node.attr for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Attribute)}
        private = {name for name in used if re.match("_[a-z]", name)} - ours - PYTHONS
        if room(path) == "backend":
            assert not [name for name in private if not re.search(rf"def test\w*{name}", checked)], path
        else:
            assert not private and not re.search(r"keras\.src|import (tensorflow|jax|torch)\b|NAME [!=]=", source), path


@pytest.mark.parametrize("kind", [kj.JumpTeacher, kj.baselines.Baseline])
def test_every_public_name_is_in_the_reference(kind):
    plain = keras.Sequential([keras.Input((8,)), keras.layers.Identity()])
    added = {*dir(kind), *vars(kind(backbone(), 3))} - {*dir(plain)}
    reference = (ROOT / "docs/reference.md").read_text("utf-8")
    assert not [name for name in added if not name.startswith("_") and not re.search(rf"\b{name}\b", reference)]
