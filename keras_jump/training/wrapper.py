"""What every model that wraps a user's backbone shares: building it, and augmenting its inputs."""

from typing import Any, TypeAlias

import keras
import numpy as np
from keras import ops, tree

from keras_jump import backend, input_specs, surgery
from keras_jump.backend import Nest, Tensor
from keras_jump.data.inputs import Rows
from keras_jump.data.source import Source
from keras_jump.hub import preprocessing
from keras_jump.layers import JumpAugmentation
from keras_jump.training import storage
from keras_jump.training.selective_model import SelectiveModel

Augment: TypeAlias = bool | str | keras.Layer | None
LOOKUPS = (
    *(keras.layers.Embedding, keras.layers.IntegerLookup, keras.layers.CategoryEncoding),
    *(keras.layers.Hashing, keras.layers.HashedCrossing, keras.layers.Masking),
)


def mixed_policy(backbone: keras.Layer) -> str | None:
    """The backbone's mixed-precision policy. Keras scales the loss only if the outermost model has it too."""
    if not isinstance(backbone, keras.Layer):
        raise TypeError(f"`backbone` must be a Keras model. Received: {type(backbone).__name__}")
    policies = [layer.dtype_policy.name for layer in backend.all_layers(backbone)]
    return next((name for name in policies if name.startswith("mixed")), None)


class Wrapper(SelectiveModel):
    """A model around a `network`: a layer with `backbone`, `build_on`, `check_inputs` and `plain_model`."""

    def wrap(self, network: Any, augment: Augment) -> None:
        self.network = network
        if augment is True or isinstance(augment, str):
            augment = JumpAugmentation("blended" if augment is True else augment, seed=self.seed + 6)
        self.augmentation = augment or None
        if (known := input_specs.declared_inputs(self.backbone)) is not None:
            self.build_from_config({"inputs": known})

    @property
    def backbone(self) -> keras.Model:
        return self.network.backbone

    def call(self, inputs: Nest, training: bool = False) -> Tensor:
        return self.network(inputs, training=training)

    def augmented(self, x: Nest, weak_only: Tensor = False) -> Nest:
        if isinstance(self.augmentation, JumpAugmentation):
            return self.augmentation.augment(x, self.run_state.tensor("value_range"), weak_only)
        return x if self.augmentation is None else self.augmentation(x, training=True)

    def takes_blends(self, x: Nest) -> bool:
        """Whether a mean of two such inputs is an input too, as it is not for token numbers or categories."""
        given = {keras.backend.standardize_dtype(part.dtype) for part in tree.flatten(x)} - {"uint8"}
        declared = {part.dtype for part in tree.flatten(input_specs.make_inputs(self._inputs.value))}
        looks_up = any(isinstance(layer, LOOKUPS) for layer in backend.all_layers(self.backbone))
        return all("float" in dtype for dtype in given | declared) and not looks_up

    def blank_run(self) -> dict[str, np.ndarray]:
        return {**super().blank_run(), "value_range": np.array([0, 255], "float32")}

    def begin_run(self, source: Source, initial_epoch: int, epochs: int, confirmed: np.ndarray | None) -> None:
        super().begin_run(source, initial_epoch, epochs, confirmed)
        if self.run_state.get("epochs_done") == 0 and isinstance(self.augmentation, JumpAugmentation):
            self.run_state.put(value_range=JumpAugmentation.range_of(source.example.x))

    def classifier(self) -> keras.Model:
        """An independent copy, made of stock Keras layers, that predicts what this model does.

        From a KerasHub text classifier, it is another of that kind.
        """
        if not self.built:
            raise ValueError("The model does not know its inputs yet. Call `fit` first.")
        if self.tokenizing is not None:
            sharing = self.tokenizing.classifier(self.backbone, self.network.calibrated_weights())
        else:
            sharing = self.network.plain_model(input_specs.make_inputs(self._inputs.value))
        return surgery.independent_copy(sharing)

    def build(self, input_shape: Nest) -> None:
        if not self.network.built:
            self._build_on(tree.map_shape_structure(lambda shape: keras.Input(shape[1:]), input_shape))

    def _build_on(self, inputs: Nest) -> None:
        self._inputs = input_specs.Frozen(input_specs.describe(inputs))
        self.network.build_on(inputs)

    def build_for(self, example: Rows) -> None:
        if preprocessing.preprocessor_of(self.backbone) is not None:
            raise ValueError(preprocessing.AS_BACKBONE)
        if not self.built:
            self.build_from_config({"inputs": input_specs.inputs_like(example.x)})
        self.network.check_inputs(example.x)
        if isinstance(self.augmentation, JumpAugmentation):
            self.augmentation.build(getattr(example.x, "shape", ()))
        elif self.augmentation is not None and not self.augmentation.built:
            self.augmentation(tree.map_structure(ops.convert_to_tensor, example.x), training=False)

    def get_build_config(self) -> dict[str, Any] | None:
        return {"inputs": self._inputs.value} if self.built else None

    def build_from_config(self, config: dict[str, Any]) -> None:
        if not self.built:
            self._build_on(input_specs.make_inputs(config["inputs"]))
            self.build(None)

    def config_with(self, **layers: keras.Layer | None) -> dict[str, Any]:
        """The config that all wrappers have, and these further layers."""
        layers |= {"backbone": self.backbone, "augment": self.augmentation}
        return {
            "format_version": storage.FORMAT_VERSION,
            **{name: keras.saving.serialize_keras_object(layer) for name, layer in layers.items()},
            "frozen_weights": [place for place, weight in enumerate(self.backbone.weights) if not weight.trainable],
            "num_classes": self.num_classes,
            "class_names": self.classes.names,
            "seed": self.seed,
            "name": self.name,
            "dtype": self.dtype_policy.name,
        }

    @staticmethod
    def arguments_from(config: dict[str, Any], *layers: str) -> dict[str, Any]:
        """Undoes `config_with`."""
        config = dict(config)
        storage.check_version(config.pop("format_version"))
        names = ("backbone", "augment", *layers)
        config |= {name: keras.saving.deserialize_keras_object(config.get(name)) for name in names}
        surgery.freeze(config["backbone"], set(config.pop("frozen_weights", ())))  # Rebuilding thaws some models.
        return config
