"""Train a small CNN from a tf.data pipeline, with TensorBoard logs and checkpoints."""

import keras
import tensorflow as tf
from sklearn.datasets import load_digits

import keras_jump as kj

keras.utils.set_random_seed(0)
digits = load_digits()
y = kj.noise.pairflip(digits.target, 0.3, seed=0)
dataset = tf.data.Dataset.from_tensor_slices((digits.images[..., None] / 16, y))

teacher = kj.JumpTeacher(kj.backbones.get("small-cnn", (8, 8, 1)), num_classes=10)
teacher.compile(optimizer="adam")
teacher.fit(
    kj.with_ids(dataset).shuffle(2000).batch(64),  # Ids first, then the shuffle.
    epochs=15,
    verbose=2,
    callbacks=[kj.callbacks.SelectionMonitor("logs", true_labels=digits.target), kj.callbacks.Resume("checkpoints")],
)

flagged = teacher.label_report().query("is_label_issue")["id"]
print(f"{(y != digits.target)[flagged].mean():.1%} of the flagged labels are wrong")
print(teacher.noise_matrix.round(2))
