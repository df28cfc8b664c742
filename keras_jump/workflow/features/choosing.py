"""The one place that tells the kinds of data apart."""

import dataclasses
from typing import Any

from keras_jump.system.limits import MAX_IMAGE_SIDE
from keras_jump.workflow.console import Console
from keras_jump.workflow.features import columns
from keras_jump.workflow.features.image_inputs import ImageInputs
from keras_jump.workflow.features.images import plan_for_images
from keras_jump.workflow.features.plan import BODIES, Inputs, Plan
from keras_jump.workflow.features.tables import TableInputs, Tables, VectorInputs
from keras_jump.workflow.features.texts import Texts
from keras_jump.workflow.options import Options
from keras_jump.workflow.reading.arrays import Array
from keras_jump.workflow.reading.names import some
from keras_jump.workflow.reading.samples import Samples
from keras_jump.workflow.reading.table import Table, column_named


def make_plan(samples: Samples, options: Options, console: Console) -> Plan:
    content = samples.content
    if not isinstance(content, Table) and (options.text_columns or options.ignore_columns):
        raise ValueError("--text-column and --ignore-column are for tables of features. Leave them out for this data.")
    if content.are_images:
        return plan_for_images(samples, options, console)
    if options.backbone not in (None, *BODIES) or options.fine_tune or options.image_size or options.augment:
        raise ValueError(
            f"This data is not images, so --backbone must be one of {', '.join(BODIES)}, "
            "and --fine-tune, --image-size and --augment do not apply."
        )
    if isinstance(content, Array):
        return Tables(VectorInputs(content.values.shape[1:]), samples, options.backbone, console)
    assert isinstance(content, Table)
    used = _columns(content, options, console)
    kind = Texts if any(column.kind == "text" for column in used) else Tables
    return kind(TableInputs(used), samples, options.backbone, console)


def stored_form(inputs: Any) -> dict[str, Any]:
    """`Inputs` as `run.json` holds them."""
    return {"columns": [], "shape": [], "value_range": None, "jpeg_margin": 3} | dataclasses.asdict(inputs)


def stored_inputs(stored: dict[str, Any]) -> Inputs:
    """For predicting, where every pixel of a JPEG is decoded, as it is by whoever calls the model directly."""
    if stored["columns"]:
        return TableInputs([columns.Column(**column) for column in stored["columns"]])
    if stored["value_range"] is None:
        return VectorInputs(stored["shape"])
    return ImageInputs(stored["shape"], stored["value_range"], jpeg_margin=MAX_IMAGE_SIDE)


def _columns(table: Table, options: Options, console: Console) -> list[columns.Column]:
    text, ignored = (
        [column_named(name, table.cells, "The table") for name in names]
        for names in (options.text_columns, [*options.ignore_columns, *filter(None, [options.id_column])])
    )
    notes: list[str] = []
    used = columns.describe(table, text, ignored, notes)
    if not used:
        raise ValueError(f"The table has no column to learn from. {' '.join(notes)} Name any text with --text-column.")
    for note in notes:
        console.note(note)
    for kind, heading in {"number": "Numbers", "category": "Categories", "text": "Text"}.items():
        if names := [column.name for column in used if column.kind == kind]:
            console.fact(heading, some(names, 12))
    return used
