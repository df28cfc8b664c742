"""`members`: each sample is judged by a member that it did not teach."""

import keras
import numpy as np
import pytest
from helpers import accuracy, backbone, blobs, f1, fit, flagged, make_teacher, spy_on_steps

import keras_jump as kj

DATA = blobs()


def frozen(width=8):
    return keras.Sequential([keras.Input((width,)), keras.layers.Identity()])


@pytest.mark.parametrize("model", [lambda: kj.backbones.ensemble((8,), 4), frozen])
def test_an_ensemble_trains_on_every_sample_and_saves(model, tmp_path):
    teacher = make_teacher(model=model(), members=4)
    seen = spy_on_steps(teacher)
    fit(teacher, DATA.x, DATA.y, epochs=6)
    assert sorted(np.concatenate(seen["train_step"][:19])) == list(range(600))
    assert f1(flagged(teacher), DATA.wrong) > 0.97 and accuracy(teacher, DATA.x, DATA.truth) > 0.98
    teacher.save(tmp_path / "teacher.keras")
    for copy in (teacher.classifier(), keras.saving.load_model(tmp_path / "teacher.keras")):
        np.testing.assert_allclose(copy.predict(DATA.x, verbose=0), teacher.predict(DATA.x, verbose=0), atol=1e-5)


def test_a_label_never_reaches_its_judge():
    labels, teacher = np.random.default_rng(0).integers(2, size=200), make_teacher(2, model=frozen(200), members=4)
    with pytest.warns(UserWarning, match="Nothing could be learned"):
        fit(teacher, 5 * np.eye(200, dtype="float32"), labels, epochs=8)
    assert accuracy(teacher, 5 * np.eye(200, dtype="float32"), labels) > 0.95  # The others have memorised it.
    assert np.abs(teacher.pred_probs() - 0.5).max() < 0.1


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: kj.JumpTeacher(backbone(), 3, members=4), "share no trained weight"),
        (lambda: kj.JumpTeacher(kj.backbones.ensemble((8,), 3), 3, members=4), r"gives \(None, 3, 64\)"),
        (lambda: kj.JumpTeacher(frozen(), 3, members=4, preset="paper"), "`members` must be 1"),
        (
            lambda: kj.JumpTeacher.from_classifier(keras.Sequential([keras.layers.Dense(3)]), members=4),
            "backbone alone",
        ),
    ],
)
def test_what_cannot_keep_a_label_from_its_judge_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()
