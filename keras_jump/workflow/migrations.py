"""Opens the run folders of earlier releases."""

import dataclasses
import zlib
from pathlib import Path
from typing import Any

import keras

from keras_jump.workflow.features.image_inputs import ImageInputs
from keras_jump.workflow.features.images import Images
from keras_jump.workflow.features.plan import Plan
from keras_jump.workflow.features.resizing import for_any_size
from keras_jump.workflow.run_folder import RunFolder, parts_of


def was_begun_alone(folder: RunFolder, identity: str) -> bool:
    """Whether this is a stopped run of format 1 or 2, which had no ensembles."""
    stopped = folder.unfinished()
    return stopped.get("identity") == identity and stopped.get("format_version", 1) < 3


def format_of_run(folder: RunFolder) -> int | None:
    """That of the run in the folder, which knows its data again only if that is read as it was.

    Before format 3, no column marked a test set. Before format 4, nor did the paths of images; a table with other
    columns had images only as paths; and the classes of a Parquet file were its numbers.
    """
    record = folder.unfinished() or (folder.record() if (folder.path / "run.json").exists() else {})
    return record.get("format_version", 1) if record else None


def take_up_stopped_run(folder: RunFolder, identity: str, plan: Plan) -> Path | None:
    """Where a stopped run of format 1 or 2 has its checkpoint, if this is one. `plan` is then made to match it."""
    if not was_begun_alone(folder, identity):
        return None
    stopped = folder.unfinished()
    for stage in (plan, plan.first_stage):
        if "format_version" not in stopped and isinstance(stage, Images):  # It needs the pixels that it began with.
            stage.inputs = dataclasses.replace(stage.inputs, jpeg_margin=1)
    ways = "from scratch", "pretrained, frozen", "pretrained, fine-tuned", f"on {plan.front.output_shape[1]:,} features"
    places = (folder.checkpoint / f"{zlib.crc32(f'{plan.backbone}, {way}'.encode()):08x}" for way in ways)
    return next(filter(Path.exists, places), None)


def image_model_of_format_1(path: Path, config: dict[str, Any], inputs: ImageInputs) -> keras.Model:
    """It lacks the antialiased resizing, and may be stuck in training mode."""
    for part in parts_of(config):
        if part.get("training") is True:  # From the resizing layer, it spreads to dropout and BatchNorm.
            part["training"] = False
    model = keras.saving.deserialize_keras_object(config)
    model.load_weights(path)
    return for_any_size(model, inputs)
