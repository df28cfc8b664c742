"""Copies, off-topic samples, and the test set's own labels."""

import io

import keras
import numpy as np
import pandas as pd
import pytest
from downloads import read
from helpers import blobs, fit, flagged, make_teacher, spy_on_steps, tensorflow_only
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from sklearn.datasets import load_sample_images

import keras_jump as kj
from keras_jump.data.images import sketch
from keras_jump.workflow.features.likeness import Likeness, of_images, without_coincidences
from keras_jump.workflow.review import copies, neighbours, outliers


def originals_of(vectors):
    return copies.originals(Likeness(np.arange(len(vectors)), vectors, looks=vectors))


def test_resized_and_recompressed_photos_are_found_among_others():
    rng, photos = np.random.default_rng(0), load_sample_images().images
    places = [(photo, top, left) for photo in photos for top in range(100, 380, 40) for left in range(0, 590, 40)]
    images = [Image.fromarray(photo[top : top + 48, left : left + 48]) for photo, top, left in places]
    count, chosen = len(images), np.argsort([-np.asarray(image).std((0, 1)).sum() for image in images])[:100:5]
    for number in chosen:
        side, encoded = int(rng.choice([32, 64, 100])), io.BytesIO()
        images[number].resize((side, side)).save(encoded, "jpeg", quality=70)
        images.append(Image.open(encoded))
    assert copies.originals(of_images(np.arange(len(images)), np.stack(list(map(sketch, images))))).tolist() == [
        *range(count),
        *chosen,
    ]


@settings(max_examples=10)
@given(width=st.sampled_from([1, 2, 5, 30, 400]), size=st.integers(2, 500), seed=st.integers(0, 99))
def test_samples_that_are_near_by_chance_are_no_copies(width, size, seed):
    vectors = np.random.default_rng(seed).normal(size=(size, width))
    assert (originals_of(vectors) != np.arange(size)).sum() <= 1


def test_a_search_in_cells_finds_what_a_whole_one_does(monkeypatch):
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(2000, 40))
    vectors[1900:] = vectors[:100] + 0.1 * rng.normal(size=(100, 40))
    monkeypatch.setattr(neighbours, "CELL", 200)
    assert originals_of(vectors).tolist() == [*range(1900), *range(100)]


def test_equal_rows_are_copies_only_where_chance_does_not_explain_them():
    rng = np.random.default_rng(0)
    coarse = pd.DataFrame(rng.integers(3, size=(500, 4)))
    fine = coarse.assign(amount=rng.random(500), age=rng.integers(90, size=500)).iloc[[*range(500), 7]]
    assert len(set(without_coincidences(coarse))) == 500
    assert np.flatnonzero(pd.Index(without_coincidences(fine)).duplicated(keep=False)).tolist() == [7, 500]


def test_a_usual_case_is_no_group_and_nor_are_copies_that_were_labelled_apart():
    groups = copies.as_groups(np.array([0, 0, 2, 2, 2, 2, 2, 7, 8]), np.array(list("abaaaaaaa"), object))
    assert groups.tolist() == [0, 0, 2, 3, 4, 5, 6, 7, 8]
    pairs = np.arange(16) // 2 * 2
    for disagreeing, expected in ((4, pairs), (5, np.arange(16))):
        labels = np.array(list("ab" * disagreeing + "aa" * (8 - disagreeing)), object)
        assert copies.as_groups(pairs, labels).tolist() == expected.tolist()


def test_it_takes_isolation_to_be_off_topic_and_a_fitting_label_excuses_some():
    isolation, beliefs = np.array([1.9, 2.5, 2.5, 4.5, 6.0]), np.array([0.0, 0.01, 0.9, 0.9, 0.9])
    # The bounds are 2, 2.24, and 5.24 for the last three.
    assert outliers.are_off_topic(isolation, beliefs, np.full(5, 0.1)).tolist() == [False, True, False, False, True]


def test_off_topic_samples_of_one_kind_do_not_hide_each_other():
    vectors = np.random.default_rng(0).normal(size=(1000, 20))
    vectors[:20] += 5
    isolation = outliers.isolation(Likeness(rows := np.arange(1000), vectors), rows)
    named = outliers.are_off_topic(isolation, np.ones(1000), np.ones(1000))
    assert named[:20].all() and isolation[:20].min() > isolation[20:].max() and named[20:].mean() < 0.005


@pytest.mark.slow
def test_copies_do_not_vouch_for_each_other():
    """Random labels on random points: only a copy can tell a sample's label."""
    rng = np.random.default_rng(0)
    groups = rng.permutation(np.arange(600) // 3)
    x, y = rng.normal(size=(200, 300)).astype("float32")[groups], rng.integers(2, size=200)[groups]
    hits = []
    for options in ({}, {"groups": groups}):
        teacher = make_teacher(2, model=keras.Sequential([keras.Input((300,)), keras.layers.Identity()]), members=8)
        fit(teacher, x, y, **options)
        hits.append((teacher.pred_probs().argmax(1) == y).mean())
    assert hits[0] > 0.9 and hits[1] < 0.62


@pytest.mark.slow
def test_a_group_is_held_out_whole_also_after_loading(tmp_path):
    data, groups = blobs(), np.array([f"photo {row // 3}" if row < 450 else None for row in range(600)])
    seen = spy_on_steps(teacher := make_teacher())
    fit(teacher, data.x, data.y, groups=groups, epochs=4)
    held = teacher.held_out
    assert 30 < held.sum() < 80 and set(held[:450].reshape(-1, 3).sum(1)) == {0, 3} and held[450:].any()
    assert not held[np.concatenate(seen["train_step"])].any() and (flagged(teacher) == data.wrong).mean() > 0.9
    teacher.save(tmp_path / "teacher.keras")
    np.testing.assert_array_equal(keras.saving.load_model(tmp_path / "teacher.keras").held_out, held)
    with pytest.raises(ValueError, match="one value for each of the 600"):
        fit(teacher, data.x, data.y, groups=[1, 2])


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Rows 400 to 404 repeat the first, 404 with another label; 405 is far off. Of the test rows from 406,
    the first ten are in training, and the next eight are mislabelled."""
    folder, data = tmp_path_factory.mktemp("copies"), blobs(600, noise=0)
    x, y = data.x.round(3), data.y.copy()
    x[400:405], y[400:405], x[405] = x[:5], y[:5], 40 * (-1.0) ** np.arange(8)
    x[406:416], y[406:416] = x[10:20], y[10:20]
    y[[404, *range(416, 424)]] += 1
    table = pd.DataFrame(x).add_prefix("x").assign(label=np.array(list("abc"))[y % 3])
    table.assign(split=np.where(table.index < 406, "train", "test")).to_csv(folder / "data.csv", index=False)
    return folder, kj.train(folder / "data.csv", folder / "run", backbone="mlp", epochs=6, verbose=False)


@tensorflow_only
def test_a_run_names_copies_outliers_leaks_and_wrong_test_labels(run):
    result = run[1]
    report, test = (table.set_index("id").sort_index() for table in (result.label_report(), result.test_report()))
    assert report["duplicate_of"].dropna().to_dict() == {400 + row: row for row in range(5)}
    assert report.index[report["copies_disagree"]].tolist() == [4, 404]
    assert report.index[report["is_outlier"]].tolist() == [405]
    assert test["duplicate_of"][test["is_leaked"]].to_dict() == {406 + row: 10 + row for row in range(10)}
    assert test.index[test["is_label_issue"]].tolist() == list(range(416, 424))
    assert (result.test_accuracy, result.test_accuracy_without_leaks) == pytest.approx((186 / 194, 176 / 184))
    assert "Test samples that are also in training: 10. Without them the accuracy is 95.7%." in str(result)


@tensorflow_only
def test_decisions_on_test_labels_reach_the_accuracy_and_the_export(run):
    folder, result = run
    edited = pd.read_csv(result.folder / "test_labels.csv")
    edited.assign(given_label=edited["predicted_label"], remove=edited["is_leaked"]).to_csv(folder / "t.csv")
    (folder / "c.csv").write_text("id,remove\n405,true\n")
    options = {"corrections": [folder / "t.csv", folder / "c.csv"], "backbone": "mlp", "epochs": 6, "verbose": False}
    second = kj.train(folder / "data.csv", folder / "second", **options)
    assert (second.test_accuracy, second.leaked, second.test_flagged, second.outliers) == (1, 0, 0, 0)
    changes = kj.export(folder / "second", folder / "clean.csv", verbose=False)
    assert changes["split"].value_counts().to_dict() == {"test": 18, "": 1}
    training, test = read(folder / "clean.csv")[:2]
    assert len(training) == 405 and test.labels.tolist() == list(np.array(list("abc"))[blobs(600, noise=0).y[416:]])


@tensorflow_only
@pytest.mark.slow
def test_a_text_is_a_copy_despite_small_edits_but_not_if_rare_words_differ(tmp_path):
    rng = np.random.default_rng(0)
    words = ["".join(rng.choice(list("abcdefghijklmnopqrstuvwxyz"), 6)) for _ in range(200)]
    texts = [" ".join(rng.choice(words, 12)) for _ in range(200)]
    texts += [f"  {texts[0].upper()}", f"{texts[1]}!", texts[2][:30] + texts[2][31:], "ask 12345678", "ask 98760432"]
    data = pd.DataFrame({"text": texts, "label": rng.choice(["a", "b"], len(texts))})
    report = kj.train(data, tmp_path, backbone="ensemble", epochs=1, verbose=False).label_report()
    assert report.set_index("id")["duplicate_of"].dropna().to_dict() == {200: 0, 201: 1, 202: 2}
