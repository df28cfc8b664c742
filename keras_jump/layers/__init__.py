"""Layers that can be used in any Keras model."""

from keras_jump.layers.hadamard_head import HadamardHead
from keras_jump.layers.jump_augmentation import JumpAugmentation

__all__ = ["HadamardHead", "JumpAugmentation"]
