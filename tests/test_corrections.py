"""A decision follows its sample, whatever happens to the data between the report and the next run."""

import hashlib
import struct

import numpy as np
import pandas as pd
import pytest
from helpers import picture_folder
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from keras_jump.workflow.checking import identities
from keras_jump.workflow.console import Console
from keras_jump.workflow.reading import opening
from keras_jump.workflow.reading.arrays import Array
from keras_jump.workflow.reading.hints import Hints
from keras_jump.workflow.reading.samples import Samples
from keras_jump.workflow.review import corrections
from keras_jump.workflow.review.spreadsheet import write_csv

NEXT = {"a": "b", "b": "c", "c": "a"}


def corrected(samples, paths, notes):
    return corrections.corrected(samples, corrections.read_all(paths, samples), notes)


def table(key=None):
    """`who` is for the tests to know a row by."""
    rows = pd.DataFrame({"who": np.arange(30) + 0.5, "colour": ["red", "Blue"] * 15, "label": list("abc") * 10})
    return rows.assign(**key or {})


def opened(data, folder, id_column=None, **saving):
    if isinstance(data, pd.DataFrame):
        data.to_csv(folder / "data.csv", index=False, **saving)
        data = folder / "data.csv"
    return identities.identified(
        opening.read_labelled(data, Hints(id_column=id_column), [])[0].inspected(Console(False))
    )


def report_on(samples):
    """As labels.csv, with the first ten flagged."""
    flagged, given = np.arange(len(samples)) < 10, pd.Series(samples.labels)
    report = pd.DataFrame({"id": samples.ids, "given_label": given})
    report["predicted_label"] = given.where(~flagged, given.map(NEXT))
    report = report.assign(label_quality=np.where(flagged, 0.1, 0.9), is_label_issue=flagged)
    return report.join(identities.identity_columns(samples))


def edited(report, changes=(), kept=()):
    report = report.copy()
    report.loc[list(changes), "given_label"] = report["given_label"].map(NEXT)
    report.loc[list(kept), "is_label_issue"] = False
    return report


def downloaded(report, changes):
    chosen = report.loc[changes]
    return chosen.drop(columns=chosen.columns[1:5]).assign(corrected_label=chosen["given_label"].map(NEXT))


def applied(samples, folder, *files):
    """The trusted labels by `who` or by file, and the notes. No other label may have changed."""
    paths, notes = [folder / f"{number}.csv" for number in range(len(files))], []
    for file, path in zip(files, paths, strict=True):
        path.write_text(file) if isinstance(file, str) else write_csv(file, path)
    after, trusted = corrected(samples, paths, notes)
    assert list(after.labels[~trusted]) == list(samples.labels[~trusted])
    names = samples.ids if samples.ids_are_paths else samples.content.cells["who"].str.extract(r"(\d+)")[0].astype(int)
    return dict(zip(names[trusted], after.labels[trusted], strict=True)), " ".join(notes)


@given(
    order=st.permutations(range(30)),
    deleted=st.sets(st.integers(1, 29), max_size=8),
    key=st.sampled_from(["none", "own", "renumbered"]),
    whole=st.booleans(),
)
def test_decisions_follow_sorting_inserting_and_deleting(tmp_path_factory, order, deleted, key, whole):
    folder, rows = tmp_path_factory.mktemp("t"), table(None if key == "none" else {"id": range(1, 31)})
    report = report_on(opened(rows, folder))
    file = edited(report, [0, 4, 20], [8]) if whole else downloaded(report, [0, 4, 20])
    rows = pd.concat([rows[:1].assign(who=99.5), rows.iloc[[row for row in order if row not in deleted]]])
    if key != "none":
        rows["id"] = range(1, len(rows) + 1) if key == "renumbered" else [77, *rows["id"][1:]]
    trusted, notes = applied(opened(rows, folder), folder, file)
    expected = {0: "b", 4: "c", 20: "a"} | ({8: "c"} if whole else {})
    assert trusted == {who: label for who, label in expected.items() if who not in deleted}
    gone = len(deleted & set(expected))
    assert f"skipped {gone} decisions whose samples" in notes if gone else not notes


def test_another_spelling_of_the_data_has_the_same_fingerprints(tmp_path):
    rows = table({"size": [1234.25, np.nan, -0.0] * 10, "ok": [True, False] * 15})
    expected = opened(rows, tmp_path).fingerprints
    respelled = rows.assign(colour=rows["colour"].str.upper(), id=range(30)).iloc[:, ::-1].rename(columns=str.title)
    assert list(opened(respelled, tmp_path, sep=";", decimal=",", float_format="%.3f").fingerprints) == list(expected)
    rows.to_parquet(tmp_path / "data.parquet")
    assert list(opened(tmp_path / "data.parquet", tmp_path).fingerprints) == list(expected)
    # Users' files hold these. The columns are colour, ok, size and who.
    words = [hashlib.sha256(word).digest()[7::-1] for word in (b"red", b"true")]
    row = b"".join([*words, *(struct.pack("<f4x", number) for number in (1234.25, 0.5))])
    assert len(set(expected)) == 30 and expected[0] == "f" + hashlib.sha256(row).hexdigest()[:16]


def test_labels_fixed_in_the_data_stay_fixed(tmp_path):
    rows = table()
    file = edited(report_on(opened(rows, tmp_path)), changes=[0, 3], kept=[1])
    rows.loc[[0, 1, 2, 3, 25], "label"] = ["b", "c", "a", "c", "a"]
    trusted, notes = applied(opened(rows, tmp_path), tmp_path, file)
    assert trusted == {0: "b", 3: "b"} and "skipped 1 decisions to keep" in notes and "1 corrections replace" in notes


def test_one_file_does_not_undo_another(tmp_path):
    samples = opened(table(), tmp_path)
    report = report_on(samples)
    files = downloaded(report, [0, 1]), edited(report, [2])
    for order in (files, files[::-1], (files[0], files[1].iloc[:, :5])):
        assert applied(samples, tmp_path, *order) == ({0: "b", 1: "c", 2: "a"}, "")
    trusted, notes = applied(samples, tmp_path, files[0], edited(report, kept=[1]))
    assert trusted == {0: "b", 1: "b"} and "overrules 1" in notes


@pytest.mark.parametrize(("name", "named"), [("id", None), ("customer_id", None), ("sku", "SKU")])
def test_a_key_follows_a_row_whose_cells_were_edited(tmp_path, name, named):
    rows = table({name: [f"{number:03}" for number in range(1, 31)]})
    file = edited(report_on(opened(rows, tmp_path, named)), [4]).astype({"key": int})  # As a spreadsheet leaves it.
    rows.loc[4, "colour"] = "green"
    for data in (rows, rows[::-1], rows[::-1].assign(more=1)):
        assert applied(opened(data, tmp_path, named), tmp_path, file) == ({4: "c"}, "")


def test_a_row_number_in_disguise_is_no_key(tmp_path):
    rows = table({"id": range(30)})
    file = downloaded(report_on(opened(rows, tmp_path)), [1, 4])
    trusted, notes = applied(opened(rows.drop(4).assign(id=range(29)), tmp_path), tmp_path, file)
    assert trusted == {1: "c"} and "skipped 1" in notes


def test_of_two_copies_the_one_that_was_meant_is_corrected(tmp_path):
    rows = table().assign(who=[0.5, 0.5, 0.5, 0.5, *np.arange(4, 30)], colour="red")
    write_csv(downloaded(report_on(opened(rows, tmp_path)), [1]), path := tmp_path / "c.csv")
    after, trusted = corrected(opened(rows[::-1], tmp_path), [path], [])
    assert list(after.labels[-4:]) == ["a", "c", "c", "a"] and list(np.flatnonzero(trusted)) == [28]


def test_a_decision_follows_an_image_to_another_folder(tmp_path):
    picture_folder(data := tmp_path / "data", size=12, noise=0)
    for old, new in zip(["1", "2", "10"], "abc", strict=True):
        (data / old).rename(data / new)
    file = edited(report_on(opened(data, tmp_path)), [0, 1, 2, 3])
    assert list(file["id"][:5]) == ["a/1.png", "a/4.png", "a/7.png", "a/10.png", "b/2.png"]
    (data / "a/1.png").rename(data / "b/new name.png")
    (data / "a/4.png").rename(data / "a/1.png")
    Image.new("RGB", (16, 16)).save(data / "a/7.png")
    (data / "b/2.png").rename(data / "c/2.png")
    trusted, notes = applied(opened(data, tmp_path), tmp_path, file)
    assert trusted == dict.fromkeys(["a/1.png", "a/10.png", "b/new name.png"], "b") and "data: a/7.png." in notes
    trusted, notes = applied(opened(data, tmp_path), tmp_path, "id,corrected_label\na\\10.png,c\na/4.png,c\n")
    assert trusted == {"a/10.png": "c"} and "skipped 1" in notes


def test_an_image_that_is_listed_twice_gets_one_label(tmp_path):
    picture_folder(tmp_path, size=3, noise=0)
    samples = opened(pd.DataFrame({"file": ["1/1.png", "2/2.png", "1/1.png"], "label": list("abc")}), tmp_path)
    for file in (edited(report_on(samples), [0]), "id,label\n1/1.png,b\n"):
        write_csv(file, path := tmp_path / "c.csv") if not isinstance(file, str) else path.write_text(file)
        after, trusted = corrected(samples, [path], [])
        assert list(after.labels) == ["b", "b", "b"] and list(trusted) == [True, False, True]


def test_arrays_are_known_by_their_values(tmp_path):
    x, y = np.arange(60.0).reshape(30, 2), table()["label"].to_numpy(object)
    write_csv(edited(report_on(identities.identified(Samples.numbered(Array(x), y))), [3]), path := tmp_path / "c.csv")
    after, trusted = corrected(identities.identified(Samples.numbered(Array(x[::-1]), y[::-1])), [path], [])
    assert list(np.flatnonzero(trusted)) == [26] and after.labels[26] == "b"


@pytest.mark.parametrize(
    ("keys", "named", "file", "expected"),
    [
        (range(1, 31), None, "id,label\n3,a\n7,a", "could be row numbers.*--id-column id"),
        (range(1, 31), "id", "id,label\n3,a\n7,a", [2, 6]),
        (range(1, 31), None, "row,label\n3,a\n7,a", [3, 7]),
        (range(1, 31), None, "id,label\n3,a\n30,a", [2, 29]),
        (range(1, 31), None, "id,label\n0,a\n7,a", [0, 7]),
        (range(30), None, "id,label\n3,a\n7,a", [3, 7]),
        (range(100, 130), None, "id,label\n3,a\n7,a", [3, 7]),
        (range(100, 130), None, "id,label\n103,a\n999,a", [3]),
        ([100, *range(100, 129)], None, "id,label\n100,a", "several samples"),
        ([100, *range(100, 129)], "id", "id,label\n100,a", "'100' twice"),
    ],
)
def test_a_bare_id_is_read_only_where_it_has_one_meaning(tmp_path, keys, named, file, expected):
    def rows():
        return list(applied(opened(table({"id": keys}), tmp_path, named), tmp_path, file)[0])

    if isinstance(expected, str):
        with pytest.raises(ValueError, match=expected):
            rows()
    else:
        assert rows() == expected


def test_a_file_may_use_the_name_of_the_key(tmp_path):
    samples = opened(table({"order_no": range(1, 31)}), tmp_path)
    assert applied(samples, tmp_path, "Order_No;Correction\n3;a")[0] == {2: "a"}


@pytest.mark.parametrize("words", ["WAHR FALSCH", "VRAI FAUX", "ИСТИНА ЛОЖЬ", "DOĞRU YANLIŞ", "PRAWDA FAŁSZ", "1 0"])
def test_a_spreadsheets_own_word_for_false(tmp_path, words):
    samples = opened(table(), tmp_path)
    file = edited(report_on(samples), kept=[2])
    file["is_label_issue"] = np.where(file["is_label_issue"], *words.split())
    assert applied(samples, tmp_path, file)[0] == applied(samples, tmp_path, file.iloc[:, :5])[0] == {2: "c"}


def test_row_numbers_are_refused_once_the_rows_have_moved(tmp_path):
    file = edited(report_on(opened(table(), tmp_path)), [0])
    moved = opened(pd.concat([table()[-1:].assign(who=99), table()]), tmp_path)
    added = pd.concat([file, pd.DataFrame({"id": [3], "given_label": "c"})]).astype(object).fillna("")
    for each in (file.iloc[:, :5], file.drop(columns="fingerprint"), added):
        with pytest.raises(ValueError, match="has changed since"):
            applied(moved, tmp_path, each)
    with pytest.raises(ValueError, match="None of the samples"):
        applied(opened(table({"more": 1}), tmp_path), tmp_path, file)


SAMPLES = Samples.numbered(Array(np.zeros(5)), ["=1+1", "007", "cat", "cat", ""])
REPORT = "id,given_label,predicted_label,label_quality,is_label_issue\n"


@pytest.mark.parametrize(
    ("text", "labels", "confirmed"),
    [
        ("id,corrected_label\n2,'=1+1\n3,cat\n4,007\n1,\n", "=1+1 007 =1+1 cat 007", [2, 3, 4]),
        ("Id,Corrected Label,New Class\n0,Dog,yes\n1,dog,\n", "Dog Dog cat cat ", [0, 1]),
        ("ID;Label\r\n0;7\r\n1;CAT \r\n", "007 cat cat cat ", [0, 1]),
        (
            f"{REPORT}2,007,007,0.1,True\n1,7,cat,0.2,FALSE\n3,cat,007,0.3,True\n0,'=1+1,'=1+1,1,False\n",
            "=1+1 007 007 cat ",
            [1, 2],
        ),
        # The data has since taken the suggestion for row 2, and an unflagged row was edited.
        (f"{REPORT}2,007,cat,0.1,True\n3,007,cat,0.9,False\n", "=1+1 007 cat 007 ", [3]),
    ],
)
def test_files_with_no_fingerprints(tmp_path, text, labels, confirmed):
    (tmp_path / "c.csv").write_text(text)
    samples, mask = corrected(SAMPLES, [tmp_path / "c.csv"], [])
    assert " ".join(samples.labels) == labels and list(np.flatnonzero(mask)) == confirmed
    assert SAMPLES.labels[2] == "cat"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,label\n9,cat\n", "the id '9'"),
        ("id,label\n1,cta\n", "the label 'cta'"),
        ("id,label\n1,cat\n1,007\n", "two different labels"),
        (f"{REPORT}1,007,cat,0.1,nope\n", "'nope' under `is_label_issue`"),
        (f"{REPORT}2,007,007,0.1,True\n1,cat,cat,1,False\n", "has changed since.*id 1"),
        ("id,given_label,corrected_label\n1,=1+1,cat\n", "has changed since"),
        ("id,better,remove\n1,cat,\n2,,yes\n", "labels under 'better'"),
        ("name,label\n1,cat\n", "no column 'id'"),
        (f"{REPORT}2,cat,007,0.1,True\n", "corrects no label"),
    ],
)
def test_bad_files(tmp_path, text, message):
    (tmp_path / "c.csv").write_text(text)
    with pytest.raises(ValueError, match=message):
        corrected(SAMPLES, [tmp_path / "c.csv"], [])
