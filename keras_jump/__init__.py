"""Train a Keras classifier on labels that are partly wrong, and find the wrong ones."""

import importlib.metadata

from keras_jump import backbones, baselines, callbacks, layers, noise
from keras_jump.data.ids import with_ids
from keras_jump.data.keras_folders import image_dataset_from_directory
from keras_jump.settings import Settings
from keras_jump.teacher import JumpTeacher
from keras_jump.workflow.exporting import export
from keras_jump.workflow.predicting import load_model, predict
from keras_jump.workflow.training import train

__version__ = importlib.metadata.version("keras-jump")
__all__ = [
    "JumpTeacher",
    "Settings",
    "backbones",
    "baselines",
    "callbacks",
    "export",
    "image_dataset_from_directory",
    "layers",
    "load_model",
    "noise",
    "predict",
    "train",
    "with_ids",
]
