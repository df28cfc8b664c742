"""Tables as people save them give the same rows, columns and values as a clean one."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_jump.workflow.checking import labels as screening
from keras_jump.workflow.console import Console
from keras_jump.workflow.features.column_kinds import Wishes, describe
from keras_jump.workflow.reading import opening
from keras_jump.workflow.reading.arrays import Array
from keras_jump.workflow.reading.numbers import Numbers
from keras_jump.workflow.reading.samples import Samples
from keras_jump.workflow.reading.table import Table
from keras_jump.workflow.reading.table_files import read_table
from keras_jump.workflow.review.spreadsheet import write_csv

CLEAN = "id,size,colour,label\n7,1.5,red,NA\n3,,grün,007\n9,1234.25,red,é\n4,-2,grün,\n5,0.125,red,7\n"
GERMAN = CLEAN.replace(",", ";").replace("1234.", "1_234.").replace(".", ",").replace("_", ".")
VARIANTS = {
    "semicolons and decimal commas": GERMAN.encode(),
    "tabs": CLEAN.replace(",", "\t").encode(),
    "a BOM and CRLF": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "old Mac line ends": CLEAN.replace("\n", "\r").encode(),
    "Excel on Windows": f"sep=;\r\n{GERMAN}".encode("cp1252"),
    "Excel's Unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "blank rows": ("\n" + CLEAN.replace("\n9", "\n\n,,,\n  \n9") + "\n,,,\n").encode(),
    "a title": f"Survey of May\nExported by me, today\n\n{CLEAN}".encode(),
    "a padded title": f"Survey of May,,,\n,,,\n{CLEAN}".encode(),
    "spaces and capitals": CLEAN.replace(",", " , ").replace("label", "LABEL").encode(),
    "trailing commas": CLEAN.replace("\n", ",\n").encode(),
    "a repeated header": CLEAN.replace("\n9", "\nid,size,colour,label\n9").encode(),
    "quotes, currency and groups": CLEAN.replace("1234.25", '"$1,234.25"').replace(",,", ",N/A,").encode(),
}


def read(path, label_column=None):
    samples, _ = opening.read_labelled(path, label_column, [])
    used = describe(samples.content, samples.labels, Wishes(), [])
    return samples, {column.name: column.values(samples.content) for column in used}


@pytest.mark.parametrize("name", VARIANTS)
def test_variants_read_as_the_clean_file(tmp_path, name):
    (tmp_path / "t.CSV").write_bytes(VARIANTS[name])
    samples, values = read(tmp_path / "t.CSV")
    assert list(samples.ids) == [0, 1, 2, 3, 4] and list(samples.labels) == ["NA", "007", "é", "", "7"]
    assert list(values) == ["size", "colour"] and list(values["colour"]) == ["red", "grün", "red", "grün", "red"]
    np.testing.assert_array_equal(values["size"], [1.5, np.nan, 1234.25, -2, 0.125])


def test_parquet_keeps_whole_labels_whole_beside_missing_ones(tmp_path):
    pytest.importorskip("pyarrow")
    pd.DataFrame({"size": [1.5, 2, 3], "ok": [True, False, True], "y": [1, None, 10]}).to_parquet(
        tmp_path / "t.parquet"
    )
    samples, values = read(tmp_path / "t.parquet")
    assert list(samples.labels) == ["1", "", "10"] and list(values["ok"]) == [1, 0, 1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no rows"),
        ("a,label\n", "no rows"),
        ("a,b\n1,y\n2,y\n3,n\n4,n\n", "Name it with --label-column: a, b"),
        ("class,target\n1,x\n2,y\n", "Name it with --label-column: class, target"),
        ("a,A ,label,Label\n1,2,x,y\n", "two columns named 'label'"),
        ("a,label\n1,x\n2,y\n3,5,x\n", "more cells than its header: '3,5,x'"),
        ('a,label\n1,x\n"2,y\n3,x\n', "Check the quotes"),
        ("PK\x03\x04\x00\x00\x00", "not a table of text"),
    ],
)
def test_a_bad_table_gets_a_message_that_names_it(tmp_path, text, message):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(ValueError, match=message) as error:
        read(tmp_path / "t.csv")
    assert "t.csv" in str(error.value)


def test_a_stray_quote_in_a_tsv_swallows_no_rows(tmp_path):
    (tmp_path / "t.tsv").write_text('text\tlabel\n"Fine, they said\ta\nnot so\tb\na 12" disc\ta\n')
    assert list(read_table(tmp_path / "t.tsv", ["label"])["label"]) == ["a", "b", "a"]


def test_what_each_column_is_taken_for():
    rng, notes = np.random.default_rng(0), []
    table = pd.DataFrame(
        {
            "Unnamed 0": range(60),
            "shuffled": rng.permutation(60) + 1000,
            "customerId": rng.choice(10**6, 60, replace=False),
            "code": [f"AB-{n}" for n in range(60)],
            "fixed": "x",
            "income": rng.choice(10**6, 60, replace=False),
            "store_id": rng.integers(3, size=60),
            "weight": ["oops"] * 15 + list(rng.random(45)),
            "city": rng.choice(["New York", "new york ", "Rio de Janeiro"], 60),
            "remark": [f"it broke after {n} days" for n in range(60)],
        }
    ).astype(str)
    used = {column.name: column for column in describe(Table(table), np.resize(["a", "b"], 60), Wishes(), notes)}
    kinds = {"income": "number", "store_id": "number", "weight": "number", "city": "category", "remark": "text"}
    assert {name: column.kind for name, column in used.items()} == kinds
    assert len(used["city"].categories) == 2 and "'oops' in row 0" in notes[0]


def test_a_number_that_could_be_either_follows_the_rest_of_the_file(tmp_path):
    (tmp_path / "t.csv").write_text("a;b;label\n1.234;0,5;x\n2.500;1,25;y\n")
    assert list(read(tmp_path / "t.csv")[1]["a"]) == [1234, 2500]
    (tmp_path / "t.csv").write_text("a;b;label\n1.234;0.5;x\n2.500;1.25;y\n")
    assert list(read(tmp_path / "t.csv")[1]["a"]) == pytest.approx([1.234, 2.5])


@given(st.lists(st.integers(-(10**8), 10**8), min_size=1, max_size=8), st.sampled_from([",.", ".,", " ,", "'."]))
def test_amounts_are_read_in_any_style(cents, marks):
    cells = pd.Series([f"{amount / 100:,.2f}".translate(str.maketrans(",.", marks)) for amount in cents])
    assert list(Numbers.of(cells).values(False)) == pytest.approx([amount / 100 for amount in cents])


def test_spellings_of_a_label_merge_and_classes_sort_naturally():
    labels = ["cat ", "Cat", "cat", "10", "2", "2.0", "2", "a", "A", "e\u0301te", "éte", "007", "7"]
    merged = screening.with_one_spelling(Samples.numbered(Array(np.zeros(13)), labels), Console(False))
    assert screening.class_names(merged.labels, "") == ["2", "007", "7", "10", "A", "a", "cat", "éte"]


@given(st.lists(st.text("=+-@'\",;\t1aé<", min_size=1, max_size=5).map(str.strip).filter(bool), min_size=1, max_size=6))
def test_any_label_survives_our_csv_and_is_no_formula(tmp_path_factory, labels):
    path = tmp_path_factory.mktemp("csv") / "t.csv"
    write_csv(pd.DataFrame({"id": range(len(labels)), "label": labels, "quality": 0.5}), path)
    cells = read_table(path, ["id"])["label"]
    assert list(cells.str.removeprefix("'")) == labels
    assert not cells.str.match(r"[=@]|[+-](?!\d+$)").any()
