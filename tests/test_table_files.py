"""Tables as people save them give the same rows, columns and values as a clean one."""

import numpy as np
import pandas as pd
import pytest
from downloads import read as read_download
from downloads import save, write
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_jump.workflow.checking import labels as screening
from keras_jump.workflow.console import Console
from keras_jump.workflow.features.column_kinds import Wishes, describe
from keras_jump.workflow.features.columns import Column
from keras_jump.workflow.features.tables import TableInputs
from keras_jump.workflow.reading import opening
from keras_jump.workflow.reading.arrays import Array
from keras_jump.workflow.reading.hints import Hints
from keras_jump.workflow.reading.numbers import Numbers
from keras_jump.workflow.reading.opening import read_unlabelled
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


def read(path):
    samples, _ = opening.read_labelled(path, None, [])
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
        ("a,a ,label\n1,2,x\n", "two columns named 'a'"),
        ("a,A ,label,Label\n1,2,x,y\n", "--label-column: label, Label"),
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


ROWS = pd.DataFrame({"size": np.arange(12) / 4, "code": ["007", "x, y", "grün"] * 4, "label": ["a", "b", "10"] * 4})


def assert_rows(data, **options):
    samples, _ = read_download(data, **options)
    assert list(samples.ids) == list(range(12)) and list(samples.labels) == list(ROWS["label"])
    assert list(samples.content.numbers("size").values(False)) == list(ROWS["size"])
    assert list(samples.content.cells["code"]) == list(ROWS["code"])


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((f"t.{ending}", {}) for ending in ("csv.gz", "CSV.bz2", "csv.xz", "csv.zip", "data", "jsonl", "json")),
        *(("t.json", {"orient": orient}) for orient in ("columns", "index", "split", "table")),
        ("t.json", {"lines": True}),
        ("t.txt", {"sep": "\t"}),
        ("t.dat", {"sep": " "}),
        ("t.xlsx", {"startrow": 2, "startcol": 1}),
    ],
)
def test_formats(tmp_path, name, options):
    assert_rows(save(tmp_path, name, ROWS, **options))
    assert_rows(tmp_path)


@pytest.mark.parametrize("name", ["t.csv.gz", "t.csv.zip", "t.xlsx", "t.json", "t.parquet"])
def test_a_file_that_was_cut_short_is_named(tmp_path, name):
    path = save(tmp_path, name, ROWS)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(ValueError, match=f"{name}.* again"):
        read_download(path)


@pytest.mark.parametrize("name", ["part-0000{}-ab.snappy.parquet", "default/train/000{}.parquet", "chunk{}.csv"])
def test_shards_are_one_table(tmp_path, name):
    for place, start in enumerate(range(0, 12, 5)):
        save(tmp_path, name.format(place), ROWS[start : start + 5].reset_index(drop=True))
    assert_rows(tmp_path)
    save(tmp_path, name.format(3), ROWS.rename(columns={"size": "weight"}))
    with pytest.raises(ValueError, match="columns differ"):
        read_download(tmp_path)


def test_splits_of_shards_stay_apart(tmp_path):
    for name in ("part1_train.csv", "part2_train.csv", "part1_test.csv"):
        save(tmp_path, name, ROWS)
    assert list(map(len, read_download(tmp_path))) == [24, 12]


def test_a_table_partitioned_by_its_label(tmp_path):
    ROWS.to_parquet(tmp_path / "t.parquet", partition_cols=["label"], index=False)
    samples, _ = read_download(tmp_path / "t.parquet")
    assert sorted(zip(samples.content.cells["size"], samples.labels, strict=True)) == list(
        zip(ROWS["size"], ROWS["label"], strict=True)
    )


def test_half_an_emoji_in_json(tmp_path):
    path = write(tmp_path, "t.jsonl", r'{"text": "\ud83d\ude00 \\ud83d \ud83d", "label": "a"}')
    assert list(read_table(path, ["text"])["text"]) == ["😀 \\ud83d \ufffd"]


def test_the_sheets_of_a_workbook(tmp_path):
    def book(**sheets):
        with pd.ExcelWriter(tmp_path / "t.xlsx") as writer:
            for name, rows in sheets.items():
                rows.to_excel(writer, sheet_name=name, index=False)
        return tmp_path / "t.xlsx"

    assert_rows(book(About=pd.DataFrame({"Survey": ["of May"]}), Data=ROWS, Empty=pd.DataFrame()))
    assert list(map(len, read_download(book(Test=ROWS[:4], Train=ROWS)))) == [12, 4]
    with pytest.raises(ValueError, match="--sheet: May, June"):
        read_download(book(May=ROWS[:4], June=ROWS))
    assert_rows(tmp_path / "t.xlsx", sheet="june")
    with pytest.raises(ValueError, match="no sheet 'July'"):
        read_download(tmp_path, sheet="July")


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("gb18030", ["体育", "科技", "今天天气很好"]),
        ("cp932", ["スポーツ", "経済", "今日は良い天気です"]),
        ("cp1251", ["спорт", "наука и техника", "деньги"]),
        ("cp1250", ["żółty", "Łódź", "dobrze się składa"]),
    ],
)
def test_encodings(tmp_path, encoding, words):
    path = save(tmp_path, "t.csv", ROWS.assign(label=words * 4), encoding=encoding, errors="replace")
    for options in ({}, {"encoding": encoding}):
        assert list(read_download(path, **options)[0].labels[:3]) == words
    for wrong in ("utf-8", "no such"):
        with pytest.raises(ValueError, match=f"cannot be read as {wrong}.*--encoding"):
            read_download(path, encoding=wrong)


@settings(max_examples=12)
@given(st.integers(0, 99), st.sampled_from([",", ", ", "\t", ";", "  "]), st.booleans(), st.booleans())
def test_a_table_with_no_header_loses_no_row(tmp_path_factory, seed, separator, label_first, has_header):
    rng, folder = np.random.default_rng(seed), tmp_path_factory.mktemp("uci")
    classes = rng.permutation([*rng.choice([["+", "-"], ["1", "2"], ["y", "n"]])] * 20)
    columns = [rng.normal(size=40).round(2), rng.choice(["u", "v", "?"], 40), rng.integers(0, 999, 40)]
    columns.insert(0 if label_first else 3, classes)
    lines = [separator.join(map(str, cells)) for cells in zip(*columns, strict=True)]
    header = separator.join(["class", "p", "q", "r"] if label_first else ["p", "q", "r", "class"])
    samples, _ = read_download(write(folder, "t.data", "\n".join([header] * has_header + lines)))
    assert list(samples.labels) == list(classes) and samples.origin.has_header == has_header
    # New rows have no header and no labels.
    unlabelled = save(folder, "new.csv", samples.content.cells, header=False)
    new = read_unlabelled(unlabelled, Hints(needed=list(samples.content.cells), like=samples.origin))
    pd.testing.assert_frame_equal(new.content.cells, samples.content.cells)


def test_a_header_or_a_label_column_that_is_in_doubt(tmp_path):
    path = write(tmp_path, "t.csv", "p,5,x\ne,3,y\np,4,y\ne,5,x\n")
    with pytest.raises(ValueError, match=r"--label-column: column_1 \(p\), column_3 \(x\)"):
        read_download(path)
    assert list(read_download(path, label_column="3")[0].labels) == list("xyyx")
    write(tmp_path, "t.csv", "words,spam\n" + "see you at noon then,ham\nwin a big prize now,spam\n" * 3)
    with pytest.raises(ValueError, match="--header or --no-header"):
        read_download(path)
    assert len(read_download(path, label_column="spam")[0]) == 6
    assert len(read_download(path, label_column="2", header=False)[0]) == 7
    write(tmp_path, "t.csv", "0,1,2\n" + "0.5,1,a\n1.5,0,b\n" * 3)
    assert len(read_download(path, label_column="2")[0]) == 6


@given(st.lists(st.text('ab ,;|\t"\n', min_size=1, max_size=9).map(str.strip).filter(bool), min_size=1, max_size=9))
def test_one_column_keeps_its_rows_whatever_they_hold(tmp_path_factory, texts):
    path = save(tmp_path_factory.mktemp("one"), "t.csv", pd.DataFrame({"text": texts}))
    assert list(read_unlabelled(path, Hints(needed=["text"])).content.cells["text"]) == texts


def test_columns_that_differ_only_in_letter_case(tmp_path):
    rows = pd.DataFrame({"Sc.Max": [1, 2], "Sc.max": [3, 4], "class": ["a", "b"]})
    values = read(path := save(tmp_path, "t.csv", rows))[1]
    assert {name: list(own) for name, own in values.items()} == {"Sc.Max": [1, 2], "Sc.max": [3, 4]}
    keys = TableInputs([Column(name, "number") for name in values]).by_key
    assert len(set(map(str.lower, keys))) == 2  # Or the model could not be exported.
    save(tmp_path, "t.csv", rows.drop(columns="Sc.max"))
    with pytest.raises(ValueError, match=r"no column 'Sc\.max'"):
        read_unlabelled(path, Hints(needed=list(values)))
