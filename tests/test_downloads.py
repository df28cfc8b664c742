"""Data sets as they are downloaded and exported give the right samples, or a message with the option that decides."""

import base64
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from downloads import CLASSES, counts, encoded, hub_shard, images, labels, picture, read, save, shown, write
from helpers import tensorflow_only
from hypothesis import given, settings
from hypothesis import strategies as st

import keras_jump as kj
from keras_jump.workflow.checking.dataset import checked
from keras_jump.workflow.console import Console
from keras_jump.workflow.options import Options
from keras_jump.workflow.reading.hints import Hints
from keras_jump.workflow.reading.opening import read_test, read_unlabelled
from keras_jump.workflow.review.corrections import corrected, read_all


def names(table):
    return table.assign(path=table["path"].str.rpartition("/")[2])


def stems(table):
    return names(table).assign(path=lambda own: own["path"].str.removesuffix(".png"))


def with_ages(table):
    return table.assign(age=np.arange(len(table)) % 5 * 10, site=np.resize(["north", "south"], len(table)))


@pytest.mark.parametrize(
    ("training", "test", "other"),
    [
        ("seg_train/seg_train/{c}", "seg_test/seg_test/{c}", "seg_pred/seg_pred"),
        ("Training Set/{c}", "Testing Set/{c}", "Validation Set/{c}"),
        ("archive/v2/trainset/{c}", "archive/v2/valset/{c}", "archive/v2/testset"),
        ("data/TRAIN/images/{c}", "data/dev/images/{c}", "docs"),
        ("train_part1/{c}", "test1/{c}", "extra/{c}"),
        ("Trees_Train/{c}", "Testing_Samples/{c}", "new"),
        ("{c}/train", "{c}/test", "{c}/val"),
    ],
)
def test_splits_of_class_folders(tmp_path, training, test, other):
    for folder, count in {training: 12, test: 6, other: 3}.items():
        images(tmp_path, folder + "/{n}.png", count)
    write(tmp_path, "notes.txt", "Trees, as found.\nAsk me.")
    assert counts(tmp_path) == (12, 6)


def test_folders_that_each_hold_the_same_folders(tmp_path):
    for folder in ("a/lernen", "a/prüfen", "b/batch 1", "b/batch 2"):
        images(tmp_path, folder + "/{c}/{n}.png", 6)
    with pytest.raises(ValueError, match=r"lernen/, prüfen/, or those in each of them: ash.*--labels-from folders"):
        read(tmp_path / "a")
    assert read(tmp_path / "a", labels_from="folders")[0].classes == {"lernen", "prüfen"}
    assert counts(tmp_path / "b") == (12, 0)


def test_figures_beside_a_table_are_not_taken_for_classes(tmp_path):
    save(tmp_path, "rows.csv", with_ages(pd.DataFrame({"label": labels(12)})))
    images(tmp_path, "plots/{n}.png", 2)
    assert len(read(tmp_path)[0]) == 12
    images(tmp_path, "logos/{n}.png", 2)
    with pytest.raises(ValueError, match=r"logos, plots\) or in rows\.csv"):
        read(tmp_path)


def test_classes_that_sound_like_splits(tmp_path):
    for name in ("bullet_train/day", "test_tube/a", "train", "car"):
        images(tmp_path, name + "/{n}.png", 2)
    training, test = read(tmp_path)
    assert set(training.labels) == {"bullet_train", "test_tube", "train", "car"} and test is None


@pytest.mark.parametrize(
    ("table", "folder", "cells"),
    [
        ("{}/metadata.csv", "{}", names),
        ("{}/metadata.jsonl", "{}", names),
        ("{}.csv", "{}_images", stems),
        ("labels/{}Labels.xlsx", "images/{}", names),
        ("{}_list.json", "{}/{}", lambda table: with_ages(stems(table))),
        ("{}/_classes.csv", "{}", lambda own: names(own)[["path"]].join(pd.get_dummies(own["label"], dtype=int))),
    ],
)
def test_splits_of_tables_whose_files_share_their_names(tmp_path, table, folder, cells):
    for shift, (split, count) in enumerate({"train": 12, "valid": 9, "test": 6}.items()):
        rows = images(tmp_path, folder.replace("{}", split) + "/{n}.png", count, shift=shift)
        save(tmp_path, table.replace("{}", split), cells(rows))
    assert counts(tmp_path) == (12, 6)


def test_a_test_split_without_labels_yields_to_the_validation_split(tmp_path):
    rows = pd.DataFrame({"size": np.arange(30) / 7, "Survived": [0, 1] * 15, "male": [0, 0, 1] * 10})
    save(tmp_path, "train.csv", rows)
    save(tmp_path, "gender_submission.csv", rows[["Survived"]])
    save(tmp_path, "dev.csv", rows[:8].rename(columns=str.upper))
    for test in (rows.drop(columns="Survived"), rows.assign(Survived=0), rows.assign(Survived="?")):
        save(tmp_path, "test.csv", test)
        training, held = read(tmp_path, notes := [], label_column="survived")
        assert (len(training), len(held), list(held.content.cells)) == (30, 8, ["size", "male"])
        assert "test.csv has no labels" in notes[0]
    assert len(read_unlabelled(tmp_path, Hints(needed=["size"]))) == 30


def test_each_split_may_have_its_own_shape(tmp_path):
    images(tmp_path, "train/{c}/{n}.png", 12)
    rows = with_ages(names(images(tmp_path, "val/images/val_{n}.png", 9)))
    save(tmp_path, "val/val_annotations.txt", rows, sep="\t", header=False)
    assert counts(tmp_path) == (12, 9)


def test_lists_of_paths_split_class_folders(tmp_path):
    paths = images(tmp_path, "images/{c}/{n}.png", 18)["path"].str.removeprefix("images/").str.removesuffix(".png")
    write(tmp_path, "meta/train.txt", "\n".join(paths[:12]))
    write(tmp_path, "meta/test.txt", "\n".join(paths[12:]))
    write(tmp_path, "meta/classes.txt", "\n".join(CLASSES))
    assert counts(tmp_path) == (12, 6)


def test_one_table_for_the_folders_of_all_splits(tmp_path):
    rows = pd.concat([images(tmp_path, "train/{n}.png", 12), images(tmp_path, "test/{n}.png", 6, shift=1)])
    assert counts(save(tmp_path, "all.csv", rows)) == counts(tmp_path) == (12, 6)
    save(tmp_path, "all.csv", names(rows).assign(subset=["Training"] * 12 + ["Test"] * 6))
    assert counts(tmp_path) == (12, 6)


def test_a_table_for_each_batch_names_the_files_beside_it(tmp_path):
    for batch in range(3):
        save(tmp_path, f"batch_{batch}/labels.csv", names(images(tmp_path, f"batch_{batch}/{{n}}.png", 6, shift=batch)))
    assert counts(tmp_path) == (18, 0)


def test_a_table_beside_class_folders(tmp_path):
    rows = images(tmp_path, "{c}/{n}.png", 12)
    save(tmp_path, "index.csv", rows.assign(label=np.arange(12) % 3))
    save(
        tmp_path, "fixes.csv", rows.rename(columns={"label": "corrected_label"})[::-1].assign(path=rows["path"].values)
    )
    assert counts(tmp_path) == (12, 0)
    save(tmp_path, "index.csv", rows.assign(label=["a", "b"] * 6))
    with pytest.raises(ValueError, match=r"folders \(ash.*index\.csv.*--labels-from folders or --labels-from table"):
        read(tmp_path)
    assert counts(tmp_path, labels_from="folders") == (12, 0)
    assert read(tmp_path, labels_from="table")[0].classes == {"a", "b"}


def test_several_data_sets_in_one_folder_are_named(tmp_path):
    for number, name in enumerate(("red.csv", "white.csv")):
        save(tmp_path / "tables", name, pd.DataFrame({"x": np.arange(9) + number / 2, "label": labels(9)}))
    for name in ("small/train", "small/test", "large/train", "large/test"):
        images(tmp_path / "images", name + "/{c}/{n}.png", 3)
    with pytest.raises(ValueError, match=r"several tables: red\.csv, white\.csv"):
        read(tmp_path / "tables")
    with pytest.raises(ValueError, match="several data sets: large/, small/"):
        read(tmp_path / "images")


@pytest.mark.parametrize("pattern", ["{c}.{n}", "{c} ({n})", "{n}_{c}", "{c}{n:03}", "{c}-x{n}f"])
def test_labels_in_file_names(tmp_path, pattern):
    images(tmp_path, f"train/{pattern}.png", 12)
    images(tmp_path, "test1/{n}.png", 6)
    write(tmp_path, "sample_submission.csv", "id,label\n0,0\n1,1\n")
    with pytest.raises(ValueError, match=r"sample_submission\.csv.*ash, elm, oak.*--labels-from names"):
        read(tmp_path)
    assert counts(tmp_path, labels_from="names") == (12, 0)
    images(tmp_path, f"val/{pattern}.png", 3)
    assert counts(tmp_path, labels_from="names") == (12, 3)


@pytest.mark.parametrize(
    "form",
    [
        "/data/upload/3/{}",
        "C:\\Users\\me\\up load\\{}",
        "https://example.org/a/{}?expires=1",
        "/data/local-files/?d=up%20load/{}",
        "s3://bucket/up%20load/{}",
        "/data/upload/3/0a1b2c3d-{}",
    ],
)
def test_paths_with_other_leading_folders(tmp_path, form):
    rows = names(images(tmp_path, "media/up load/shot{n}.png", 12)).rename(columns={"label": "choice"})
    rows = rows.assign(path=rows["path"].map(form.format), annotation_id=range(12), annotator=[1, 2] * 6, lead_time=2.5)
    assert counts(save(tmp_path, "export.csv", rows)) == counts(tmp_path) == (12, 0)


def test_label_studios_own_json(tmp_path):
    def task(number, path, label):
        result = [{"from_name": "tree", "type": "choices", "value": {"choices": [label]}}]
        annotations = [{"result": result, "was_cancelled": False}, {"result": [], "was_cancelled": True}]
        return {"id": number, "data": {"image": f"/data/{path}"}, "annotations": annotations, "predictions": []}

    rows = images(tmp_path, "upload/1/{n}.png", 12)
    assert counts(write(tmp_path, "p.json", json.dumps([task(*row) for row in rows.itertuples()]))) == (12, 0)


def test_a_missing_file_is_not_replaced_by_a_namesake(tmp_path):
    rows = pd.concat([images(tmp_path, "a/{n}.png", 6), images(tmp_path, "b/{n}.png", 6, shift=1)])
    save(tmp_path, "t.csv", rows[:9].assign(path="/old/" + rows["path"][:9]))
    for number in (0, 5):
        (tmp_path / f"a/{number}.png").unlink()
    samples = read(tmp_path / "t.csv")[0].inspected(Console(False)).readable(Console(False))
    assert len(samples) == 7 and shown(samples) == list(samples.labels)


def test_all_missing_images_are_counted(tmp_path):
    samples = read(save(tmp_path, "t.csv", pd.DataFrame({"file": [f"{n}.jpg" for n in range(90)], "y": labels(90)})))[0]
    with pytest.raises(ValueError, match=r"90 of the 90.* and 87 more"):
        samples.inspected(Console(False)).readable(Console(False))


@pytest.mark.parametrize("pattern", ["scans_a/IMG_{n}", "x/y/z/9f{n}.v2", "images_part_1/{n:04}"])
def test_ids_beside_other_columns_are_images(tmp_path, pattern):
    rows = [
        images(tmp_path, own + ".png", 6, 6 * part) for part, own in enumerate((pattern, pattern.replace("1/", "2/")))
    ]
    rows = with_ages(stems(pd.concat(rows))).rename(columns={"path": "id", "label": "dx"})
    path = save(tmp_path, "meta.csv", rows.assign(id=rows["id"].str.replace(r"^0+(?=\d)", "", regex=True)))
    with pytest.raises(ValueError, match="--label-column: dx, age, site"):
        read(tmp_path)
    assert counts(path, label_column="dx") == counts(tmp_path, label_column="dx") == (12, 0)
    assert not read(path, label_column="dx", ignore_columns=["ID"])[0].content.are_images


def test_row_numbers_are_not_taken_for_images_by_chance(tmp_path):
    images(tmp_path, "holiday/{n}.png", 9)
    rows = with_ages(pd.DataFrame({"id": range(30), "label": labels(30)}))
    assert not read(save(tmp_path, "t.csv", rows))[0].content.are_images
    with pytest.raises(ValueError, match=r"--image-column id.*--ignore-column id"):
        read(save(tmp_path, "t.csv", rows[:12]))


def test_words_that_are_also_the_names_of_images(tmp_path):
    animals = ["cat", "dog", "eel", "fox", "gnu", "hen"]
    for number, animal in enumerate(animals):
        write(tmp_path, f"icons/{animal}.png", encoded(number))
    path = save(tmp_path, "t.csv", with_ages(pd.DataFrame({"animal": animals, "label": labels(6)})))
    with pytest.raises(ValueError, match=r"--image-column animal.*--ignore-column animal"):
        read(path)
    assert counts(path, image_column="animal") == (6, 0)


def test_a_table_of_features_with_a_column_of_photos(tmp_path):
    path = save(tmp_path, "t.csv", with_ages(pd.DataFrame({"photo": [f"{n}.png" for n in range(12)], "y": labels(12)})))
    with pytest.raises(ValueError, match=r"none of them is in.*--ignore-column photo"):
        read(path)
    images(tmp_path, "{n}.png", 12)
    assert counts(path) == counts(path, ignore_columns=["age"]) == (12, 0)
    assert not read(path, ignore_columns=["photo"])[0].content.are_images


def test_images_in_two_columns(tmp_path):
    rows = images(tmp_path, "a/{n}.png", 6).assign(back=images(tmp_path, "b/{n}.png", 6, shift=1)["path"])
    assert counts(save(tmp_path, "t.csv", rows)) == (6, 0)
    path = save(tmp_path, "t.csv", rows.rename(columns={"path": "front"}))
    with pytest.raises(ValueError, match="--image-column: front, back"):
        read(path)
    assert counts(path, image_column="Front") == (6, 0)


def test_rows_of_several_classes(tmp_path):
    rows = images(tmp_path, "{n}.png", 30)
    marks = rows[["path"]].join(pd.get_dummies(rows["label"], dtype=float).rename(columns={"oak": "Y"}))
    marks.loc[0, "elm"] = 1
    samples, _ = read(save(tmp_path, "t.csv", marks), notes := [])
    assert list(samples.labels[:4]) == ["", "elm", "Y", "ash"] and "several classes" in notes[0]
    with pytest.raises(ValueError, match="can have only one"):
        read(save(tmp_path, "t.csv", marks.assign(Y=1)))


def test_other_columns_of_ones_and_zeros_are_no_classes(tmp_path):
    rows = images(tmp_path, "{n}.png", 12)[["path"]].assign(target=[1, 0, 0] * 4, male=[0, 1, 1] * 4, notes="")
    assert list(read(save(tmp_path, "t.csv", rows))[0].labels[:3]) == ["1", "0", "0"]
    rows = rows.rename(columns={"target": "ill"}).drop(columns="male")
    assert list(read(save(tmp_path, "t.csv", rows))[0].labels[:3]) == ["1", "0", "0"]


def test_earlier_predictions_are_no_test_set(tmp_path):
    images(tmp_path, "train/{c}/{n}.png", 12)
    rows = images(tmp_path, "test/{n}.png", 6).set_axis(["id", "predicted_label"], axis=1)
    assert counts(save(tmp_path, "test_predictions.csv", rows).parent) == (12, 0)


def test_parquet_shards_of_images(tmp_path):
    hub_shard(tmp_path, "data/train-00000-of-00002-ab12.parquet", 7)
    hub_shard(tmp_path, "data/train-00001-of-00002-cd34.parquet", 5, 7)
    hub_shard(tmp_path, "data/test-00000-of-00001.parquet", 4, labelled=False)
    hub_shard(tmp_path, "data/validation-00000-of-00001.parquet", 6)
    write(tmp_path, "dataset_infos.json", "{}")
    assert counts(tmp_path) == (12, 6)
    samples = read(tmp_path)[0].inspected(Console(False)).where(np.arange(12) > 5)
    assert list(samples.rows) == list(samples.ids) == [*range(6, 12)] and list(samples.origin.rows) == [7, 5]
    assert list(samples.key.values[:2]) == ["6.png", "7.png"]
    assert samples.content.rows((8, 8, 1), 1)[[3, 0, 3]][:, 0, 0, 0].tolist() == [9, 6, 9]
    assert len(read_unlabelled(tmp_path, Hints())) == 4


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        ("t.parquet", encoded),
        ("t.parquet", lambda number: [{"name": "x", "data": encoded(number)}]),
        ("t.jsonl", lambda number: base64.b64encode(encoded(number)).decode()),
        ("t.csv", lambda number: "data:image/png;base64," + base64.b64encode(encoded(number)).decode()),
        ("t.csv", lambda number: {"bytes": encoded(number), "path": None}),
        (None, picture),
        (None, lambda number: {"bytes": encoded(number)}),
    ],
)
def test_images_in_cells(tmp_path, name, cell):
    rows = pd.DataFrame({"blob": pd.Series(list(map(cell, range(9))), dtype=object), "tree": labels(9)})
    assert counts(save(tmp_path, name, rows) if name else rows) == (9, 0)


def test_broken_images_in_cells_are_named_and_left_out(tmp_path):
    rows = pd.DataFrame({"image": [None, b"junk", encoded(2)[:50], *map(encoded, range(3, 9))], "label": labels(9)})
    samples = read(save(tmp_path, "t.parquet", rows))[0].inspected(console := Console(False)).readable(console)
    assert list(samples.ids) == [*range(3, 9)] and "0 (missing), 1 (not an image), 2 (" in console.notes[0]


@settings(max_examples=12)
@given(st.integers(8, 12), st.sampled_from([1, 3]), st.booleans(), st.sampled_from([" ".join, ", ".join, str, list]))
def test_pixel_values_in_a_cell(side, channels, by_plane, form):
    ramp = np.arange(side)[:, None, None] + 2 * np.arange(side)[:, None] + 70 * np.arange(channels)
    x = ramp + np.arange(10)[:, None, None, None]
    rows = (np.moveaxis(x, 3, 1) if by_plane else x).reshape(10, -1).tolist()
    cells = [form(row if form in (str, list) else map(str, row)) for row in rows]
    frame = pd.DataFrame(
        {"mood": [0, 1] * 5, "pixels": cells, "Usage": ["Training"] * 8 + ["PublicTest", "PrivateTest"]}
    )
    training, test = read(frame)
    np.testing.assert_array_equal(np.concatenate([training.content.pixels, test.content.pixels]), x)
    assert len(test) == 2


def test_lists_of_numbers_that_may_not_be_pixels():
    frame = pd.DataFrame({"trace": [" ".join([str(number)] * 64) for number in range(6)], "label": labels(6)})
    with pytest.raises(ValueError, match=r"--image-column trace; otherwise --text-column trace"):
        read(frame)
    assert read(frame, image_column="trace")[0].content.are_images
    assert not read(frame, text_columns=["trace"])[0].content.are_images
    frame.loc[4, "trace"] = "1 2 3"
    with pytest.raises(ValueError, match=r"Row 4 .* 3 numbers"):
        read(frame, image_column="trace")


def test_a_test_set_of_another_shape(tmp_path):
    training = read(hub_shard(tmp_path, "a/t.parquet", 9))[0]
    images(tmp_path, "b/{c}/{n}.png", 6)
    assert list(read_test(tmp_path / "b", training, Hints(), []).labels) == sorted(labels(6))
    rows = images(tmp_path, "c/{n}.png", 6)
    marks = save(tmp_path, "marks.csv", rows[["path"]].join(pd.get_dummies(rows["label"])))
    assert list(read_test(marks, training, Hints(), []).labels) == labels(6)


@tensorflow_only
def test_a_run_of_format_3_is_still_its_datas_and_still_predicts(tmp_path):
    """It has numbers for classes, columns that differ only in letter case, and trained on rows marked `PublicTest`."""
    folder = shutil.copytree(Path(__file__).with_name("saved") / "run-v3", tmp_path / "v3")
    result = kj.train(folder / "data.parquet", folder / "run", backbone="linear", epochs=20, verbose=False)
    assert (result.samples, result.class_names) == (60, ["0", "1"])
    predictions = kj.predict(folder / "run", folder / "data.parquet", verbose=False)
    assert list(predictions["predicted_label"]) == ["0", "1"] * 30


def test_corrections_may_give_the_numbers_of_named_classes(tmp_path):
    path = hub_shard(tmp_path, "t.parquet", 9)
    data = checked("", read(path)[0], None, [write(tmp_path, "c.csv", "id,label\n0,2\n")], Options(), Console(False))
    assert data.samples.labels[0] == "oak"


@tensorflow_only
@pytest.mark.slow
def test_images_in_parquet_from_training_to_review_and_prediction(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("keras_jump.workflow.features.images.DECODED_BYTES", 0)
    hub_shard(tmp_path, "data/train-00000-of-00001.parquet", 240)
    hub_shard(tmp_path, "data/test-00000-of-00001.parquet", 30)
    result = kj.train(tmp_path / "data", tmp_path / "run", backbone="mlp", epochs=8)
    printed = " ".join(capsys.readouterr().out.split())
    for fact in ("Read: train-0", "Images: stored in the column img", "Labels: the column label", "Test set: test-0"):
        assert fact in printed
    assert result.class_names == list(CLASSES) and result.test_accuracy == 1
    assert "data:image/png" in (tmp_path / "run/report.html").read_text()
    origin = json.loads((tmp_path / "run/run.json").read_text())["origins"]["train"]
    assert (origin["files"], origin["rows"]) == (["train-00000-of-00001.parquet"], [240])
    predictions = kj.predict(tmp_path / "run", tmp_path / "data")
    assert list(predictions["predicted_label"]) == labels(30) and predictions["key"][7] == "7.png"

    decided = result.label_report().query("id == 4").assign(given_label="oak")
    moved = hub_shard(tmp_path, "moved.parquet", 100, 2)
    data = checked("", read(moved)[0], None, (), Options(), Console(False))
    samples, trusted = corrected(data.samples, read_all([save(tmp_path, "edited.xlsx", decided)], data.samples), [])
    assert list(np.flatnonzero(trusted)) == [2] and samples.labels[2] == "oak"
