"""The one place that tells the kinds of data apart."""

import dataclasses
from typing import Any

from keras_jump.system.limits import MAX_IMAGE_SIDE
from keras_jump.workflow.console import Console
from keras_jump.workflow.features import column_kinds, encoders, pretrained
from keras_jump.workflow.features.columns import Column
from keras_jump.workflow.features.experts import Experts
from keras_jump.workflow.features.image_inputs import ImageInputs
from keras_jump.workflow.features.images import plan_for_images
from keras_jump.workflow.features.plan import BODIES, Inputs, Plan
from keras_jump.workflow.features.tables import OneVector, TableInputs, VectorInputs
from keras_jump.workflow.features.tuned_texts import TunedText
from keras_jump.workflow.options import Options
from keras_jump.workflow.reading.arrays import Array
from keras_jump.workflow.reading.names import some
from keras_jump.workflow.reading.samples import Samples
from keras_jump.workflow.reading.table import Table, column_named

HEADINGS = {"number": "Numbers", "date": "Dates", "category": "Categories", "text": "Text"}


def make_plan(samples: Samples, options: Options, console: Console, *, as_in_format_2: bool = False) -> Plan:
    """Where that is cheap, the learner is an ensemble. The paper's is one network, and so was that of format 2."""
    content, one_network = samples.content, as_in_format_2 or options.preset == "paper"
    if not isinstance(content, Table) and (options.text_columns or options.keep_columns):
        raise ValueError("--text-column and --keep-column are for tables of features. Leave them out for this data.")
    if content.are_images:
        plan: Plan = plan_for_images(samples, options, console)
    else:
        plan = _plan_for_rows(samples, options, console, one_network, as_in_format_2)
    if one_network:
        plan.members = 1
    if plan.first_stage:  # One network holds out the same samples in both stages, so that they teach neither.
        plan.first_stage.members = 1
    return plan


def _plan_for_rows(samples: Samples, options: Options, console: Console, one_network: bool, old: bool) -> Plan:
    if options.image_size or options.augment:
        raise ValueError("This data is not images, so --image-size and --augment do not apply.")
    used = used_columns(samples, options, console, old)
    inputs = VectorInputs(samples.content.values.shape[1:]) if isinstance(samples.content, Array) else TableInputs(used)
    name, are_text = options.backbone, [column.kind == "text" for column in used]
    is_pretrained = name not in (None, "ensemble", *BODIES)
    if (is_pretrained and not (any(are_text) and pretrained.is_hub_preset(str(name)))) or (
        options.fine_tune and not (any(are_text) and (is_pretrained or name is None))
    ):
        raise ValueError(
            f"This data is not images, so --backbone must be one of ensemble, {', '.join(BODIES)}. For a column of "
            f"text it may also be a pretrained encoder such as {encoders.MINI_LM}, which --fine-tune needs."
        )
    if options.fine_tune:
        assert isinstance(inputs, TableInputs)
        return TunedText(inputs, samples, encoders.Encoder(name or encoders.MINI_LM), console)
    if name in BODIES:
        return OneVector(inputs, samples, name, console)
    if not one_network:
        return Experts(inputs, samples, _encoder(name, console) if any(are_text) else None, console)
    if name is not None:
        raise ValueError(f"--preset paper trains one network, and {name} is an ensemble. Choose another --backbone.")
    return OneVector(inputs, samples, "embedding" if any(are_text) and (old or all(are_text)) else "mlp", console)


def _encoder(name: str | None, console: Console) -> encoders.Encoder | None:
    if name is not None:
        return None if name == "ensemble" else encoders.Encoder(name)
    try:
        return encoders.Encoder(default) if (default := encoders.default_name()) else None
    except pretrained.NoWeightsError as error:
        console.note(f"{error} Going on without an encoder, as --backbone ensemble does.")
        return None


def stored_form(inputs: Any) -> dict[str, Any]:
    """`Inputs` as `run.json` holds them. `keys` is for those who call the model themselves."""
    keys = {"keys": list(inputs.by_key)} if isinstance(inputs, TableInputs) else {}
    return {"columns": [], "shape": [], "value_range": None, "jpeg_margin": 3} | dataclasses.asdict(inputs) | keys


def stored_inputs(stored: dict[str, Any]) -> Inputs:
    """For predicting, where every pixel of a JPEG is decoded, as it is by whoever calls the model directly."""
    if stored["columns"]:
        return TableInputs([Column(**column) for column in stored["columns"]], stored.get("keys", ()))
    if stored["value_range"] is None:
        return VectorInputs(stored["shape"])
    return ImageInputs(stored["shape"], stored["value_range"], jpeg_margin=MAX_IMAGE_SIDE)


def used_columns(samples: Samples, options: Options, console: Console, old: bool = False) -> list[Column]:
    if not isinstance(table := samples.content, Table):
        return []
    unused = [*options.ignore_columns, *filter(None, [options.id_column])]
    text, ignored, kept = (
        [column_named(name, table.cells, "The table") for name in names]
        for names in (options.text_columns, unused, options.keep_columns)
    )
    set_aside = samples.origin.set_aside if samples.origin else ()
    ignored = list({*ignored, *(name for name in set_aside if name in table.cells and name not in kept)})
    notes: list[str] = []
    used = column_kinds.describe(table, samples.source_labels, column_kinds.Wishes(text, ignored, kept, old), notes)
    if not used:
        raise ValueError(f"The table has no column to learn from. {' '.join(notes)} Name any text with --text-column.")
    for note in notes:
        console.note(note)
    for kind, heading in HEADINGS.items():
        if names := [column.name for column in used if column.kind == kind]:
            console.fact(heading, some(names, 12))
    return used
