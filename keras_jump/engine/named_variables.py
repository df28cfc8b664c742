"""Variables that are sized by the data, and so made after the model is built."""

from collections.abc import Mapping

import keras
import numpy as np
from keras import ops
from numpy.typing import ArrayLike

from keras_jump import backend


class NamedVariables(keras.Layer):
    """Non-trainable variables by name. The model that owns them saves them."""

    def __init__(self, name: str) -> None:
        super().__init__(name=name, dtype="float32")
        # Keras locks a layer when it builds or calls it, and this one sees neither.
        self.built = True

    @property
    def by_name(self) -> dict[str, keras.Variable]:
        return {variable.name: variable for variable in self.weights}

    def get(self, name: str) -> np.ndarray:
        """A copy of one variable's value."""
        return np.array(ops.convert_to_numpy(self.by_name[name]))

    def tensor(self, name: str) -> backend.Tensor:
        """One variable's value, for use inside a step."""
        return ops.convert_to_tensor(self.by_name[name])

    def put(self, **values: ArrayLike) -> None:
        variables = self.by_name
        for name, value in values.items():
            variables[name].assign(np.array(value, variables[name].dtype))

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: np.array(ops.convert_to_numpy(v)) for name, v in self.by_name.items()}

    def allocate(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Holds exactly these arrays from now on, in the present variables if they fit."""
        layout = {name: tuple(variable.shape) for name, variable in self.by_name.items()}
        if layout != {name: array.shape for name, array in arrays.items()}:
            for variable in self.weights:
                backend.forget_variable(self, variable)
            # Sorted, so that `get_weights` lists them alike before saving and after loading.
            for name, array in sorted(arrays.items()):
                self.add_weight(array.shape, "zeros", array.dtype.name, trainable=False, autocast=False, name=name)
        self.put(**arrays)

    def save_own_variables(self, store: object) -> None:
        pass

    def load_own_variables(self, store: object) -> None:
        pass
