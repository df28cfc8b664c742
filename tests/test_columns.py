"""What each column of a table is taken for, and that the model can then learn from it."""

import datetime
import json

import hypothesis
import numpy as np
import pandas as pd
import pytest
from helpers import tensorflow_only
from hypothesis import strategies as st

import keras_jump as kj
from keras_jump.workflow.features import column_kinds
from keras_jump.workflow.reading.table import Table

ROWS = 300
MOMENTS = pd.Series(pd.date_range("2023-11-01", periods=ROWS, freq="2D")).sample(frac=1, random_state=0)
SPELLINGS = [
    *("%Y-%m-%d", "%Y/%m/%d", "%Y%m%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%m/%d/%y", "%d-%b-%y", "%d %b %Y"),
    *("%B %d, %Y", "%a, %d %b %Y", "%Y-%m-%dT%H:%M:%SZ", "%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M %p", "%Y年%m月%d日"),
]


def read(labels=None, wishes=None, **cells):
    """The columns that would be used, their values, and the notes."""
    table, notes = Table(pd.DataFrame({name: list(column) for name, column in cells.items()})), []
    labels = np.resize(["a", "b", "b"], len(table)).astype(object) if labels is None else np.array(labels, object)
    columns = column_kinds.describe(table, labels, wishes or column_kinds.Wishes(), notes)
    return columns, [column.values(table) for column in columns], " ".join(notes)


def in_days(moments):
    return (pd.Series(moments) - pd.Timestamp(0)) / pd.Timedelta(days=1)


@pytest.mark.parametrize("spelling", [*SPELLINGS, None])
def test_every_spelling_of_a_date_gives_the_same_number(spelling):
    (column,), (values,), notes = read(day=MOMENTS.dt.strftime(spelling) if spelling else MOMENTS)
    assert column.kind == "date" and not notes
    np.testing.assert_array_equal(values, in_days(MOMENTS))


@hypothesis.given(
    st.lists(st.dates(datetime.date(1970, 1, 1), datetime.date(2060, 1, 1)), min_size=3, max_size=20, unique=True),
    st.sampled_from([spelling for spelling in SPELLINGS if spelling != "%Y%m%d"]),
)
def test_dates_that_repeat_are_dates_too(days, spelling):
    moments = pd.Series(pd.to_datetime([datetime.date(2020, 1, 31), *days] * 3))
    np.testing.assert_array_equal(read(day=moments.dt.strftime(spelling))[1][0], in_days(moments))


def test_a_date_that_can_be_read_two_ways_is_named_and_new_rows_follow_the_training_rows():
    assert "whether the day or the month" in read(day=["01/02/2024", "03/04/2024", "05/06/2024", "07/08/2024"])[2]
    (column,) = read(day=MOMENTS.dt.strftime("%d/%m/%Y"))[0]
    assert column.values(Table(pd.DataFrame({"day": ["01/02/2024"]}))) == in_days([pd.Timestamp("2024-02-01")])[0]


@pytest.mark.parametrize(
    "spelling", ["{:.5e}", "{:.5E} kg", "{:.1f} kg", "{:.1f}kg", "USD {:.1f}", "{:.1f} °C", "{:.1f} km/h"]
)
def test_a_number_with_a_unit_is_a_number(spelling):
    amounts = np.random.default_rng(0).normal(70, 9, ROWS).round(1)
    (column,), (values,), notes = read(weight=map(spelling.format, amounts))
    assert column.kind == "number" and not notes
    np.testing.assert_allclose(values, amounts, rtol=1e-6)


def test_several_units_are_told_apart():
    columns, (amounts, units), _ = read(age=[f"{1 + n % 30} {['days', 'years'][n % 2]}" for n in range(ROWS)])
    assert [column.kind for column in columns] == ["number", "category"]
    assert list(amounts[:2]) == [1, 2] and list(units[:2]) == ["day", "year"]


@pytest.mark.parametrize("spelling", ["shop {}", "S{:03}", "v1.{}.0", "May {}x"])
def test_names_with_digits_are_categories(spelling):
    (column,) = read(place=[spelling.format(number % 40) for number in range(ROWS)])[0]
    assert column.kind == "category" and len(column.categories) == 40


def test_a_frames_durations_are_numbers_and_its_arrays_do_no_harm():
    waits = pd.to_timedelta(np.arange(ROWS) % 50, unit="m")
    (column,), (values,), notes = read(wait=waits, vector=np.random.default_rng(0).random((ROWS, 2)))
    assert column.kind == "number" and list(values[:2]) == [0, 60] and "the columns vector" in notes


def test_a_sorted_price_is_used_and_a_row_number_is_not():
    prices = np.sort(np.random.default_rng(0).choice(90_000, ROWS, replace=False))
    columns, _, notes = read(price=prices, line=range(1, ROWS + 1))
    assert [column.name for column in columns] == ["price"] and "identify rows: the columns line" in notes


def test_a_copy_of_the_label_is_left_out_unless_it_is_kept():
    rng = np.random.default_rng(0)
    numbers = rng.integers(3, size=ROWS)
    cells = {"code": numbers, "telling": np.where(rng.random(ROWS) < 0.9, numbers, 0)}
    columns, _, notes = read(labels := np.array(list("xyz"))[numbers], **cells)
    assert [column.name for column in columns] == ["telling"] and "copies the label: the column code" in notes
    assert len(read(labels, column_kinds.Wishes(kept=["code"]), **cells)[0]) == 2


@pytest.mark.parametrize("decimals", [0, 2])
def test_a_continuous_target_is_refused(tmp_path, decimals):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.random(40_000), "label": (rng.normal(size=40_000) * 10 ** (4 - decimals))})
    with pytest.raises(ValueError, match="predicting numbers is not supported"):
        kj.train(frame.round({"label": decimals}), tmp_path, verbose=False)


def learned(frame, out):
    """The result on clean labels, with the last fifth of the rows as a test set."""
    result = kj.train(frame[: -len(frame) // 5], out, test=frame[-len(frame) // 5 :], verbose=False)
    assert result.flagged < 0.01 * result.samples
    return result


@tensorflow_only
@pytest.mark.slow
def test_an_irrelevant_text_does_not_make_the_model_linear(tmp_path):
    rng = np.random.default_rng(0)
    x, words = rng.normal(size=(2, 1500)), [f"word{number}" for number in range(300)]
    notes = [" ".join(rng.choice(words, 8)) for _ in x[0]]
    result = learned(pd.DataFrame({"a": x[0], "b": x[1], "note": notes, "label": x[0] * x[1] > 0}), tmp_path)
    assert result.test_accuracy > 0.96 and result.label_report()["text"].isin(notes).all()


@tensorflow_only
@pytest.mark.slow
def test_hundreds_of_shops_and_a_weekday_are_all_learned(tmp_path):
    rng = np.random.default_rng(0)
    shops, days = rng.integers(600, size=6000), pd.to_datetime(rng.integers(19_000, 20_000, 6000), unit="D")
    labels = np.where(days.day_of_week == 6, 3, rng.integers(3, size=600)[shops])
    frame = pd.DataFrame({"shop": [f"shop {n}" for n in shops], "day": days.strftime("%d %b %Y"), "label": labels})
    assert learned(frame, tmp_path).test_accuracy > 0.97
    assert json.loads((tmp_path / "run.json").read_text())["choices"]["Dates"] == "day"
