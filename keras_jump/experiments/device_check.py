"""Checks that the compiled step runs on a GPU, and agrees with the CPU."""

import keras
import numpy as np

from keras_jump import backbones, backend
from keras_jump.experiments.datasets import RANDOM, make_task
from keras_jump.system import hardware
from keras_jump.teacher import JumpTeacher

TOLERANCE = 0.02  # A GPU multiplies float32 with ten bits of precision.


def _trained(device: str, *, random: bool) -> JumpTeacher:
    """Warm-up, selection and scoring. Devices draw different random numbers, so a comparison needs none."""
    task = make_task(RANDOM, "sym:0.3", 0, limit=256)
    keras.utils.set_random_seed(0)
    with keras.device(device), hardware.computing_in(hardware.best_precision("") if random else "float32"):
        backbone = keras.Sequential([keras.layers.Rescaling(1 / 255), backbones.small_cnn(task.x.shape[1:])])
        teacher = JumpTeacher(backbone, 10, augment=random, warmup_epochs=1, seed=0)
        teacher.build(task.x.shape)
        for dropout in teacher._network.hadamard_head.dropout_layers:
            dropout.rate *= random
        teacher.compile(keras.optimizers.SGD(0.01), jit_compile=device != "cpu" and backend.HAS_XLA)
        teacher.fit(task.x, task.labels, batch_size=64, epochs=2, verbose=0)
    return teacher


def check_device(device: str = "gpu:0") -> dict[str, str]:
    """Returns what was found, and raises `ValueError` if anything is amiss."""
    if device.startswith("gpu") and not backend.gpu_capability():
        raise ValueError(f"{backend.NAME} sees no GPU. Check `nvidia-smi`; for TensorFlow, install the `cuda` extra.")
    full, there, here = _trained(device, random=True), _trained(device, random=False), _trained("cpu", random=False)
    if elsewhere := [v.path for v in full.variables + full.optimizer.variables if backend.device_of(v) != device[:3]]:
        raise ValueError(f"These variables are not on {device}: {', '.join(elsewhere)}.")
    losses = [teacher.history.history["loss"][0] for teacher in (there, here)]
    drift = np.abs(there.state.table.column("belief") - here.state.table.column("belief")).mean()
    if not (abs(losses[0] - losses[1]) < TOLERANCE and drift < TOLERANCE):
        raise ValueError(f"{device} and the CPU disagree: losses of {losses}, and beliefs {drift:.3f} apart.")
    return {
        "Device": f"{backend.device_name()}, {hardware.versions()}",
        "Step": f"runs there with augmentation, in {full.dtype_policy.name}",
        "Loss": "{:.5f} there, {:.5f} on the CPU".format(*losses),
        "Table": f"beliefs differ by {drift:.1e} on average",
    }
