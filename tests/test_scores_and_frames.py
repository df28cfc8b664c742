"""How good a run says its model is; test sets; data frames; and a table's model in production."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import picture_folder, run_python, tensorflow_only

import keras_jump as kj
from keras_jump.selection.evidence import Evidence
from keras_jump.workflow.reading.opening import read_labelled
from keras_jump.workflow.scoring import Scores

pytestmark = tensorflow_only


def orders(size, seed):
    """A fifth are late, and the classes overlap."""
    rng = np.random.default_rng(seed)
    weight, by_air, fragile = rng.normal(size=size), rng.random(size) < 0.5, rng.random(size) < 0.3
    late = weight - by_air + fragile + rng.normal(size=size) > 1
    cells = {
        "Weight (kg)": np.where(rng.random(size) < 0.05, np.nan, weight),
        "way": np.where(by_air, "by air", "über Land"),
        "sent": pd.to_datetime(rng.integers(19_000, 20_000, size), unit="D"),
        "comment": [f"=<b>{'Glass' if f else 'Books'}</b> for\nroom {rng.integers(99)}, Öl" for f in fragile],
        "label": np.where(late, "late", "on time"),
    }
    return pd.DataFrame(cells, index=[f"order-{seed}-{number}" for number in range(size)])


TRAINING, TEST = orders(1500, 0), orders(3000, 1)


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    before = TRAINING.copy()
    result = kj.train(TRAINING, tmp_path_factory.mktemp("run"), test=TEST.rename(columns=str.upper), verbose=False)
    pd.testing.assert_frame_equal(TRAINING, before)
    return result


def test_scores_match_a_hand_calculation():
    labels, beliefs = np.array([0, 0, 0, 1, 1]), np.array([0.9, 0.8, 0.3, 0.6, 0.25])
    seen = Evidence(np.stack([labels, 1 - labels]), np.log([beliefs, 1 - beliefs]), 2)
    recalls = {"no": 2 / 3, "yes": 1 / 2}
    assert Scores.of(seen, ["no", "yes"]) == Scores(
        5, 3 / 5, pytest.approx(7 / 12), 3 / 5, recalls, pytest.approx(4 / 6)
    )


def test_the_held_out_accuracy_foretells_the_test_accuracy_and_is_shown_everywhere(result):
    assert result.held_out_accuracy == pytest.approx(result.test_accuracy, abs=0.03) and result.flagged < 15
    assert result.held_out.largest_class == (TRAINING["label"] == "on time").mean() < result.held_out_accuracy
    assert result.held_out.samples == len(TRAINING) and result.held_out.auc > 0.8
    for shown in (str(result), result._repr_html_(), (result.folder / "report.html").read_text("utf-8")):
        assert f"{result.held_out_accuracy:.1%}" in shown and "wrong labels lower" in shown
    assert "&lt;b&gt;" in result._repr_html_() and "<b>" not in result._repr_html_()
    assert kj.train(TRAINING, result.folder, test=TEST.rename(columns=str.upper), verbose=False) == result


def test_a_frames_index_and_text_are_in_the_report_and_the_predictions(result, tmp_path):
    report = result.label_report()
    assert list(TRAINING["label"][report["key"]]) == list(report["given_label"])
    assert list(TRAINING["comment"][report["key"]].str.replace("\n", " ")) == list(report["text"])
    for _ in range(2):  # Earlier predictions may be replaced.
        predictions = kj.predict(result.folder, TEST, tmp_path / "p.csv", probabilities=True, verbose=False)
    assert (predictions["predicted_label"] == TEST["label"]).mean() == pytest.approx(result.test_accuracy, abs=1e-3)
    chances = predictions[["probability_late", "probability_on time"]]
    np.testing.assert_allclose(chances.sum(axis=1), 1, atol=1e-5)
    np.testing.assert_allclose(chances.max(axis=1), predictions["confidence"])
    assert predictions["confidence"].mean() == pytest.approx(result.test_accuracy, abs=0.04)
    written = pd.read_csv(tmp_path / "p.csv")
    assert list(written["key"]) == list(TEST.index) and written["text"].str.startswith("'=").all()


def test_predict_names_a_column_that_is_blank_or_all_new(result, capsys):
    kj.predict(result.folder, TEST[:20].assign(way="by sea", sent=None))
    printed = " ".join("".join(capsys.readouterr()).split())
    assert "sent is blank in every row" in printed and "way has only values that the model does not know" in printed
    assert "Weight" not in printed


def test_the_example_serves_a_frame_without_keras_jump(result, tmp_path):
    TEST[:50].to_csv(tmp_path / "new.csv")
    example = Path(__file__).parents[1] / "examples/serve_table.py"
    program = f"import runpy, sys; sys.modules['keras_jump'] = None; runpy.run_path({str(example)!r})"
    served = pd.read_csv(io.StringIO(run_python("-c", program, result.folder, tmp_path / "new.csv")))
    expected = kj.predict(result.folder, tmp_path / "new.csv", probabilities=True, verbose=False)
    np.testing.assert_allclose(served["late"], expected["probability_late"], atol=1e-5)


def test_a_split_column_gives_the_test_set():
    frame = pd.DataFrame({"x": range(8), "label": list("abababab"), "Split": ["Train"] * 4 + ["val", *["TEST"] * 3]})
    training, test = read_labelled(frame, None, notes := [])
    assert list(training.ids) == [0, 1, 2, 3] and list(test.ids) == [5, 6, 7] and "Left out the 1 rows" in notes[0]
    assert read_labelled(frame.assign(Split=["train", "bus"] * 4), None, [])[1] is None
    with pytest.raises(ValueError, match="row 16 has 'tset'"):
        read_labelled(pd.concat([frame, frame, frame[:1].assign(Split="tset")]), None, [])


def test_a_test_set_must_be_like_the_data(tmp_path):
    picture_folder(tmp_path / "photos", size=9)
    with pytest.raises(ValueError, match="another kind of data"):
        kj.train(TRAINING, tmp_path / "run", test=tmp_path / "photos", verbose=False)
    with pytest.raises(ValueError, match="test set has no column 'way'"):
        kj.train(TRAINING, tmp_path / "run", test=TEST.drop(columns="way"), verbose=False)


def test_images_take_a_test_folder_and_one_network_is_scored_on_its_held_samples(tmp_path):
    picture_folder(tmp_path / "data", size=300, noise=0)
    picture_folder(tmp_path / "test", size=30, noise=0)
    result = kj.train(tmp_path / "data", tmp_path / "run", test=tmp_path / "test", backbone="mlp", verbose=False)
    assert result.test_accuracy == result.held_out_accuracy == 1 and result.held_out.samples == 30
