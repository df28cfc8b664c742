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


def take_up_stopped_run(folder: RunFolder, identity: str, plan: Plan) -> Path | None:
    """Where a release up to 0.4.0 left this run's checkpoint, if one did. `plan` is then made to match it."""
    stopped = folder.unfinished()
    if stopped.get("identity") != identity:
        return None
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
