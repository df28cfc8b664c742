"""`export` gives the data back as it came, but for the decisions."""

import gzip
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from downloads import CLASSES, hub_shard, images, labels, read, save, shown, write
from helpers import table_file
from hypothesis import given, settings
from hypothesis import strategies as st

import keras_jump as kj
from keras_jump.workflow.checking.dataset import checked
from keras_jump.workflow.checking.identities import identity_columns
from keras_jump.workflow.console import Console
from keras_jump.workflow.options import Options
from keras_jump.workflow.review.spreadsheet import write_csv
from keras_jump.workflow.run_folder import RunFolder

HEADER = "id,corrected_label,remove,new_class\n"
DECISIONS = "0,elm,,\n1,elm,,\n2,,true,\n4,fir,,true\n"
CLEANED = ["elm", "elm", "ash", "fir", *labels(7, 5)]


def run_on(data, root, decisions=None, **options):
    """What `export` reads of a run, with no training. The first four are flagged, and oak is suggested."""
    files = [write(root, "earlier.csv", HEADER + decisions)] if decisions else []
    dataset = checked(str(data), read(data, **options)[0], None, files, Options(**options), Console(False))
    samples = dataset.samples
    report = pd.DataFrame({"id": samples.ids, "given_label": samples.labels, "predicted_label": "oak"})
    report["is_label_issue"] = (report.index < 4) & ~dataset.training.confirmed
    write_csv(report.join(identity_columns(samples)), write(root, "run/labels.csv", ""))
    record = {"identity": "", "result": {}, "inputs": {}, "choices": {}, "options": vars(Options(**options))}
    RunFolder(root / "run").finish(record | dataset.stored() | {"test_in_data": True})
    return root / "run"


def contents(path):
    files = [path] if path.is_file() else [file for file in path.rglob("*") if file.is_file()]
    return {file.relative_to(path).as_posix(): file.read_bytes() for file in files}


def exported(data, root, decisions=DECISIONS, out="out", **options):
    before, file = contents(data), write(root, "corrections.csv", HEADER + decisions)
    kj.export(run_on(data, root, **options), root / out, corrections=file, verbose=False)
    assert contents(data) == before
    return root / out


def trees():
    notes = ['a, "b"\nc', "=1+1", "grün"] * 4
    return pd.DataFrame({"size": np.arange(12) + 0.5, "label": labels(12), "note": notes})


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz", "t.csv.zip", "t.json", "t.jsonl", "t.xlsx", "t.parquet"])
def test_a_table_keeps_its_format_and_its_other_columns(tmp_path, name):
    before = read(data := save(tmp_path, name, trees()))[0]
    after = read((out := exported(data, tmp_path)) / name)[0]
    assert list(after.labels) == CLEANED
    assert after.content.cells.to_numpy().tolist() == before.content.cells.drop(2).to_numpy().tolist()
    changes = pd.read_csv(out / "changes.csv", keep_default_na=False)
    assert changes[["id", "source_label", "corrected_label", "remove", "new_class"]].to_numpy().tolist() == [
        [0, "ash", "elm", False, False],
        [2, "oak", "", True, False],
        [4, "elm", "fir", False, True],
    ]


@settings(max_examples=10)
@given(
    cells=st.lists(st.sampled_from(["", "007", '"x;\r\ny"', " 1,50 ", '"é ""q"""', 'a"b']), min_size=9, max_size=9),
    gaps=st.lists(st.sampled_from(["", "\r\n", ";;\r\n", "  \r\n"]), min_size=9, max_size=9),
    encoding=st.sampled_from(["utf-8-sig", "utf-16", "cp1252"]),
)
def test_rows_that_were_not_decided_on_keep_every_byte(tmp_path_factory, cells, gaps, encoding):
    def file(rows):
        body = "".join(gap + row for gap, row in zip(gaps, rows, strict=True))
        return f"A title\r\n\r\nn;note;label\r\n{body}".encode(encoding)

    root, rows = tmp_path_factory.mktemp("t"), [f"{n}.5;{cells[n]};{CLASSES[n % 3]}\r\n" for n in range(9)]
    rows[7] = "7.5;x;elm\r\n"
    out = exported(write(root, "t.csv", file(rows)), root, "2,,true,\n7,oak,,\n", "clean.csv", encoding=encoding)
    rows[2], rows[7] = "", "7.5;x;oak\r\n"
    assert out.read_bytes() == file(rows) and (root / "clean-changes.csv").exists()


def test_a_table_with_no_header_and_one_in_an_object(tmp_path):
    data = write(tmp_path, "t.data", "".join(f" {n}.5   {n * n}.5 {name}\n" for n, name in enumerate(labels(12))))
    assert list(read(exported(data, tmp_path) / "t.data")[0].labels) == CLEANED
    rows = [{"size": n + 0.5, "tree": {"kind": [name]}} for n, name in enumerate(labels(12))]
    data = write(tmp_path, "t.json.gz", gzip.compress(json.dumps({"version": 2, "rows": rows}).encode()))
    out = exported(data, tmp_path, "0,elm,,\n11,,true,\n", "clean.json.gz", label_column="tree.kind")
    rows[0]["tree"]["kind"] = ["elm"]
    assert json.loads(gzip.decompress(out.read_bytes())) == {"version": 2, "rows": rows[:11]}


def test_shards_keep_their_images_and_the_names_of_their_classes(tmp_path):
    for name, count, start in (("train-00000-of-00002", 3, 0), ("train-00001-of-00002", 9, 3), ("test", 6, 12)):
        hub_shard(tmp_path, f"hub/data/{name}.parquet", count, start)
    after, test = read(out := exported(tmp_path / "hub", tmp_path))
    assert list(after.labels) == CLEANED and shown(after) == ["ash", "elm", *labels(9, 3)] and len(test) == 6
    assert pq.read_table(out / "data/train-00001-of-00002.parquet")["label"].to_pylist()[:3] == [0, 3, 2]


@pytest.mark.parametrize("form", ["words", "numbers", "one-hot"])
def test_arrays(tmp_path, form):
    numbers, x = np.arange(12, dtype="uint8") % 3, np.arange(24.0).reshape(12, 2)
    y = {"words": np.array(labels(12)), "numbers": numbers[:, None], "one-hot": np.eye(3)[numbers]}[form]
    np.savez(data := tmp_path / "a.npz", x_train=x, y_train=y, x_test=x, y_test=y, class_names=CLASSES)
    after = read(out := exported(data, tmp_path, out="clean.npz"))[0]
    assert list(after.labels) == CLEANED and (after.content.values == np.delete(x, 2, 0)).all()
    assert np.load(out)["y_train"].dtype == y.dtype and (np.load(out)["y_test"] == y).all()


def test_class_folders(tmp_path):
    images(data := tmp_path / "data", "train/{c}/{n}.png", 9)
    images(data, "test/{c}/{n}.png", 3, 9)
    write(data, "LICENSE", "free")
    (data / "train/elm/1.png").rename(data / "train/elm/0.PNG")
    decisions = (
        "train/ash/0.png,elm,,\ntrain/oak/2.png,,WAHR,\ntrain/ash/3.png,../../fir,,1\ntrain/ash/6.png,../../FIR,,\n"
    )
    expected, found = contents(data), contents(out := exported(data, tmp_path, decisions))
    del expected["train/oak/2.png"], found["changes.csv"]
    moves = {"ash/0.png": "elm/0-2.png", "ash/3.png": "_._.._fir/3.png", "ash/6.png": "_._.._fir/6.png"}
    expected |= {f"train/{new}": expected.pop(f"train/{old}") for old, new in moves.items()}
    assert found == expected and len(read(out)[0]) == 8
    assert pd.read_csv(out / "changes.csv")["new_path"][0] == "train/elm/0-2.png"


@pytest.mark.parametrize(
    ("pattern", "columns", "moved"),
    [
        ("img/{n}.png", ["path", "label"], "img/0.png"),
        ("{c}/{n}.png", ["path", "label"], "elm/0.png"),
        ("{c}/{n}.png", ["path"], "elm/0.png"),
    ],
)
def test_a_table_that_names_images(tmp_path, pattern, columns, moved):
    table = images(tmp_path / "data", pattern, 9)
    data = save(tmp_path, "data/t.csv", table[columns])
    out = exported(data, tmp_path, f"{table['path'][0]},elm,,\n{table['path'][2]},,true,\n")
    after = read(out / "t.csv")[0]
    assert list(after.labels) == ["elm", "elm", *labels(6, 3)] and shown(after) == ["ash", "elm", *labels(6, 3)]
    assert after.ids[0] == moved and len(contents(out)) == 10


def test_labels_in_the_names_of_files_and_in_a_column_for_each_class(tmp_path):
    table = images(data := tmp_path / "data", "{c}.{n}.png", 9)
    after = read(exported(data, tmp_path, "ash.0.png,elm,,\n", labels_from="names"), labels_from="names")[0]
    assert dict(zip(after.ids, after.labels, strict=True))["elm.0.png"] == "elm" and len(after) == 9
    data = save(data, "t.csv", table[["path"]].join(pd.get_dummies(table["label"])))
    out = exported(data, tmp_path, "ash.0.png,elm,,\n", "out2")
    assert (out / "t.csv").read_text().splitlines()[1] == "ash.0.png,False,True,False"


def test_suggestions_apply_only_when_asked_and_never_over_a_decision(tmp_path):
    run = run_on(data := save(tmp_path, "t.csv", trees()), tmp_path, "0,ash,,\n5,,true,\n6,=fir,,true\n")
    assert list(kj.export(run, tmp_path / "own", verbose=False)["id"]) == [5, 6]
    save(tmp_path, "t.csv", trees().assign(label=np.where(np.arange(12) == 3, "elm", labels(12)))[::-1])
    later = write(tmp_path, "later.csv", "id,label,remove,fingerprint\n5,oak,false,{}\n")
    later.write_text(
        later.read_text().format(json.loads((run / "run.json").read_text())["decisions"][-1]["fingerprint"])
    )
    moved = data.rename(tmp_path / "moved.csv")
    changes = kj.export(run, tmp_path / "all", corrections=later, accept_suggestions=True, data=moved, verbose=False)
    assert list(changes["decided_by"]) == ["you", "model"]
    assert list(read(tmp_path / "all/moved.csv")[0].labels[::-1][:7]) == [
        "ash",
        "oak",
        "oak",
        "elm",
        "elm",
        "oak",
        "=fir",
    ]


def test_a_data_frame_is_passed_again(tmp_path):
    frame = trees().set_axis(list("abcdefghijkl"))
    run = run_on(frame, tmp_path, DECISIONS)
    with pytest.raises(ValueError, match="Pass them as --data"):
        kj.export(run, tmp_path / "out")
    kj.export(run, tmp_path / "out", data=frame, verbose=False)
    copy = pd.read_csv(tmp_path / "out/data.csv")
    assert list(copy["label"]) == CLEANED and "".join(copy["index"]) == "abdefghijkl"


@pytest.mark.parametrize(
    ("out", "decisions", "message"),
    [
        ("data/clean", DECISIONS, "must lie outside"),
        ("run", DECISIONS, "already exists"),
        ("c.csv", DECISIONS, "already exists"),
        ("clean.xlsx", "0,1,,\n", "shape of the data"),
        ("out", "0,fir,,\n", "the label 'fir'.*`new_class`"),
        ("out", "0,,maybe,\n", "'maybe' under `remove`"),
        ("out", "0,unlabelled,,true\n", "means no label"),
        ("out", "0,fir,,true\n", "type int64"),
        ("out", None, "no decisions"),
    ],
)
def test_a_refusal_leaves_nothing_behind(tmp_path, out, decisions, message):
    save(tmp_path, "data/t.parquet", trees().assign(label=[0, 1, 2] * 4))
    run, files = (
        run_on(tmp_path / "data", tmp_path),
        [write(tmp_path, "c.csv", HEADER + decisions)] if decisions else [],
    )
    before = contents(tmp_path), set(tmp_path.iterdir())
    with pytest.raises((ValueError, OSError), match=message):
        kj.export(run, tmp_path / out, corrections=files, verbose=False)
    assert (contents(tmp_path), set(tmp_path.iterdir())) == before


def test_a_run_of_format_3_is_told_where_its_data_is(tmp_path):
    saved = shutil.copytree(Path(__file__).parent / "saved/run-v3", tmp_path / "saved")
    file = write(tmp_path, "c.csv", "row,remove\n0,true\n")
    kj.export(saved / "run", tmp_path / "clean.parquet", corrections=file, data=saved / "data.parquet", verbose=False)
    assert pq.read_table(tmp_path / "clean.parquet").equals(pq.read_table(saved / "data.parquet").slice(1))


@pytest.mark.slow
def test_train_review_train_again_and_export(tmp_path):
    table_file(data := tmp_path / "t.csv", 200)
    file = write(tmp_path, "c.csv", "row,label,remove,new_class\n0,,true,\n1,fir,,true\n")
    result = kj.train(data, tmp_path / "run", corrections=file, backbone="mlp", epochs=4, verbose=False)
    report = result.label_report().set_index("id")
    assert 0 not in report.index and report["given_label"][1] == "fir" and "fir" in result.class_names
    changes = kj.export(tmp_path / "run", tmp_path / "clean.csv", accept_suggestions=True, verbose=False)
    assert set(changes["id"]) == {0, 1, *report.index[report["is_label_issue"]]}
    assert len(read(tmp_path / "clean.csv")[0]) == 199


def test_test_images_are_corrected_by_their_paths(tmp_path):
    for split in ("train", "test"):
        images(tmp_path / "data", split + "/{c}/{n}.png", 9)
    out = exported(tmp_path / "data", tmp_path, "train/ash/0.png,,true,\ntest/ash/3.png,oak,,\n")
    changed = contents(tmp_path / "data").keys() ^ contents(out).keys()
    assert changed == {"train/ash/0.png", "test/ash/3.png", "test/oak/3.png", "changes.csv"}


def test_the_test_arrays_of_an_npz_are_corrected_apart(tmp_path):
    x, y = np.arange(24.0).reshape(12, 2), np.arange(12) % 3
    np.savez(tmp_path / "d.npz", x_train=x, y_train=y, x_test=-x, y_test=y)
    file = write(tmp_path, "c.csv", "id,corrected_label,remove,split\n0,,true,\n1,2,,test\n11,,true,Test\n")
    kj.export(run_on(tmp_path / "d.npz", tmp_path), tmp_path / "clean.npz", corrections=file, verbose=False)
    arrays = np.load(tmp_path / "clean.npz")
    assert arrays["y_train"].tolist() == y[1:].tolist() and arrays["y_test"].tolist() == [0, 2, *y[2:11]]
    assert arrays["x_train"].tolist() == x[1:].tolist() and arrays["x_test"].tolist() == (-x[:11]).tolist()


@pytest.mark.parametrize("name", ["t.arrow", "columns.json", "split.json"])
def test_arrow_and_other_shapes_of_json_keep_their_cells(tmp_path, name):
    data, orient = tmp_path / name, name.partition(".")[0]
    trees().to_feather(data) if name == "t.arrow" else trees().to_json(data, orient=orient)
    before, after = read(data)[0], read(exported(data, tmp_path) / name)[0]
    assert list(after.labels) == CLEANED
    assert after.content.cells.to_numpy().tolist() == before.content.cells.drop(2).to_numpy().tolist()
