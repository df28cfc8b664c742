"""Wrap a Keras classifier, train it on noisy labels, and list the labels to fix."""

import keras
from sklearn.datasets import load_digits

import keras_jump as kj

keras.utils.set_random_seed(0)
x, true_labels = load_digits(return_X_y=True)
y = kj.noise.symmetric(true_labels, 0.3, seed=0)  # Your own labels come with their errors.

model = keras.Sequential(
    [keras.layers.Rescaling(1 / 16), keras.layers.Dense(128, "relu"), keras.layers.Dense(10, "softmax")]
)
teacher = kj.JumpTeacher.from_classifier(model)
teacher.compile(optimizer="adam", metrics=["accuracy"])
teacher.fit(x, y, epochs=30, verbose=2)

report = teacher.label_report()
print(report.head())
print(f"Estimated noise rate: {teacher.noise_rate:.1%}")
flagged = report["id"][report["is_label_issue"]]
print(f"{(y != true_labels)[flagged].mean():.1%} of the flagged labels are wrong")
teacher.classifier().save("model.keras")
