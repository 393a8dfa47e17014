import re
import warnings
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from symbcpd.errors import DataError, DataWarning
from symbcpd.formats.data import DataReader, read
from tests.formats.networks import WEATHER, finite, network

NAN = np.nan
COLUMNS = {
    "Umbrella": ["no", None, "yes"],
    "Level": [1.5, -2.0, None],
    "Count": [3, None, 0],
    "Wind[0]": [1.0, 3.0, None],
    "Wind[1]": [2.0, None, None],
    "year": [1900, 1901, 1902],
}


def saved(frame, path):
    getattr(frame, "write_parquet" if path.suffix == ".parquet" else "write_csv")(path)
    return path


FORMS = {
    "lists": lambda _: COLUMNS,
    "arrays": lambda _: {name: np.array(column) for name, column in COLUMNS.items()},
    "pandas": lambda _: pd.DataFrame(COLUMNS),
    "pandas with NA": lambda _: pd.DataFrame(COLUMNS).convert_dtypes(),
    "pandas categories": lambda _: pd.DataFrame(COLUMNS).astype("category"),
    "pandas with an index": lambda _: pd.DataFrame(COLUMNS).set_index(["year", "Count"]),
    "polars": lambda _: pl.DataFrame(COLUMNS),
    "polars categories": lambda _: pl.DataFrame(COLUMNS).cast({"Umbrella": pl.Categorical}),
    "polars lazy": lambda _: pl.LazyFrame(COLUMNS),
    "arrow": lambda _: pa.table(COLUMNS),
    "records": lambda _: pd.DataFrame(COLUMNS).to_records(),
    "csv": lambda folder: saved(pl.DataFrame(COLUMNS), folder / "a [1]*.csv"),
    "parquet": lambda folder: str(saved(pl.DataFrame(COLUMNS), folder / "a [1]*.parquet")),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_columns(form, tmp_path):
    data = read(WEATHER, FORMS[form](tmp_path))
    assert list(data.columns) == ["Umbrella", "Level", "Count", "Wind"]
    assert_array_equal(data.columns["Umbrella"], np.array([1, -1, 0]), strict=True)
    assert_array_equal(data.columns["Level"], np.array([1.5, -2, NAN]), strict=True)
    assert_array_equal(data.columns["Count"], np.array([3, NAN, 0]), strict=True)
    assert_array_equal(data.columns["Wind"], np.array([[1, 2], [3, NAN], [NAN, NAN]]), strict=True)
    assert data.incomplete == set(data.columns)
    assert data.lengths.tolist() == [3]


@pytest.mark.parametrize(
    "column",
    [
        [[1, 2], [3, None], None],
        np.array([[1, 2], [3, NAN], [NAN, NAN]], order="F"),
        np.ma.masked_equal([[1, 2], [3, 0], [0, 0]], 0),
        pd.Series([np.array([1, 2]), (3, NAN), NAN]),
        pl.Series([[1.0, 2.0], [3.0, None], None]),
        pl.Series([[1.0, 2.0], [3.0, None], None], dtype=pl.Array(pl.Float64, 2)),
        pa.chunked_array([[[1.0, 2.0], [3.0, None], None]]),
    ],
)
def test_a_vector_may_be_one_column(column):
    wind = read(WEATHER, {"Wind": column}).columns["Wind"]
    assert_array_equal(wind, [[1, 2], [3, NAN], [NAN, NAN]])
    assert wind.flags.c_contiguous


@pytest.mark.parametrize("column", [[[1, 3]], [1, 3]])
def test_one_vector_is_one_row(column):
    assert read(WEATHER, {"Wind": column}).columns["Wind"].tolist() == [[1, 3]]


def test_arrays_that_are_already_right_are_not_copied():
    given = {"State": np.array([0, 2, 1]), "Level": np.zeros(3), "Wind": np.ones((3, 2))}
    data = read(WEATHER, given)
    assert all(np.shares_memory(data.columns[name], given[name]) for name in given)
    assert not data.incomplete


@pytest.mark.parametrize(
    "column",
    [
        np.arange(6.0)[::2] / 2,
        np.array([0, 1, 2], ">f8"),
        np.array([0, 1, 2], ">i8"),
        np.array([0, 1, 2], np.uint8),
        np.array([[0], [1], [2]], np.float32),
        np.frombuffer(b"\0" + np.arange(3.0).tobytes(), offset=1),
        np.frombuffer(b"\0" + np.arange(3).tobytes(), np.int64, offset=1),
        range(3),
        (Fraction(0), Decimal(1), "2"),
    ],
)
def test_any_layout_in_memory_becomes_the_one_that_kernels_take(column):
    for result in read(WEATHER, {"State": column, "Level": column}).columns.values():
        assert result.tolist() == [0, 1, 2]
        assert result.flags.c_contiguous and result.flags.aligned and result.dtype.isnative


@pytest.mark.parametrize("repeats", [1, 100])
@pytest.mark.parametrize(
    ("states", "cells", "positions"),
    [
        ([2, 0, 1], [0, 1, 2], [1, 2, 0]),
        ([2, 0, 1], [0.0, NAN, 2.0], [1, -1, 0]),
        ([-1, 1], [1, -1], [1, 0]),
        ([0.1, 0.5], np.array([0.5, 0.1], np.float32), [1, 0]),
        ([True, False], [False, True], [1, 0]),
        ([True, False], ["FALSE", "true", ""], [1, 0, -1]),
        (["True", "False"], [False, True], [1, 0]),
        (["2", "1"], [1, 2], [1, 0]),
        (2, [False, True], [0, 1]),
        (["None", "NA", "Low"], ["None", "NA", "Low", ""], [0, 1, 2, -1]),
        (["None", "NA", "Low"], ["None", None, "NA", NAN, pd.NA], [0, -1, 1, -1, -1]),
        (["yes", "no"], [" no ", "NA", "yes"], [1, -1, 0]),
        (["yes", "no"], [b"no", b"yes"], [1, 0]),
        (["caf\u00e9", "=A1"], ["cafe\u0301", "'=A1"], [0, 1]),
    ],
)
def test_states_are_read_as_the_model_spells_them(states, cells, positions, repeats):
    for column in (list(cells) * repeats, np.tile(cells, repeats)):
        assert read(finite(states), {"X": column}).columns["X"].tolist() == positions * repeats


@given(st.lists(st.tuples(st.sampled_from([0, 1, 2, -1]), st.integers(1, 400)), min_size=1, max_size=8))
def test_rare_labels_in_long_columns_are_found(runs):
    positions = np.repeat(*zip(*runs, strict=True))
    labels = np.array(["b", "ccc", "a", ""])[positions]
    assert_array_equal(DataReader(finite(["b", "ccc", "a"])).read({"X": labels}).columns["X"], positions)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"Umbrella": ["yes", "maybe"]}, "column 'Umbrella', row 2 (index 1): 'maybe' is not a state"),
        ({"Umbrella": np.array(["yes"] * 999 + ["Yes"])}, "row 1000 (index 999): 'Yes' is not a state"),
        ({"Umbrella": ["Yes"]}, "Did you mean 'yes'?"),
        ({"Umbrella": np.array([0, 1])}, "a number is not taken for a position"),
        ({"Umbrella": ["yes", 1]}, "row 2 (index 1): 1 is not a state"),
        ({"Umbrella": [True]}, "True is not a state"),
        ({"Umbrella": ["yes", ["no"]]}, "['no'] is not a state"),
        ({"State": np.array([0, 3])}, "3 is not a state of node 'State', whose states are 0, 1, 2"),
        ({"State": np.array([0, -1])}, "-1 is not a state"),
        ({"State": np.array([2**64 - 1], np.uint64)}, "18446744073709551615 is not a state"),
        ({"State": [0.5]}, "0.5 is not a state"),
        ({"State": [np.inf]}, "inf is not a state"),
        ({"State": np.array([1], "m8[ns]")}, "of type timedelta64[ns]"),
        ({"Count": [1, 2.5]}, "row 2 (index 1): 2.5 is not a whole number"),
        ({"Level": [NAN, -np.inf]}, "row 2 (index 1): -inf is not a finite number"),
        ({"Wind": np.append(np.full(199_999, NAN), np.inf).reshape(-1, 2)}, "row 100000 (index 99999): inf"),
        ({"Level": [1, 10**400]}, "row 2 (index 1): 1000"),
        ({"Level": [1, "high"]}, "row 2 (index 1): 'high' is not a finite number"),
        ({"Level": [1j]}, "of type complex128"),
        ({"Level": np.zeros((2, 3))}, "its first row has shape (3,)"),
        ({"Level": [[1, 2], [3]]}, "add lengths="),
        ({"Level": []}, "it is empty"),
        ({"Level": [1, 2], "Count": [1]}, "column 'Count' has 1 rows, but 'Level' has 2"),
        ({"Wind": np.zeros((2, 3))}, "a vector of size 2"),
        ({"Wind": [[1, 2], [3]]}, "row 2 (index 1): [3] is not a vector of 2 numbers"),
        ({"Wind": [[1, 2], [3, np.inf]]}, "row 2 (index 1): inf is not"),
        ({"Wind[1]": [1], "Wind[2]": [1]}, "Give 'Wind[0]' to 'Wind[1]'"),
        ({"Wind": [[1, 2]], "Wind[0]": [1]}, "both give node 'Wind'"),
        (pd.DataFrame([[1, 2]], columns=["Level", "Level"]), "both give node 'Level'"),
        ({"year": [1]}, "no column matches a node. The columns are 'year'"),
        ({}, "no column matches a node"),
        (np.zeros(3), "no named columns"),
        (None, "no named columns"),
        ({"Level": [1, 2], "sequence": ["a", None]}, "column 'sequence', row 2 (index 1): None names no"),
        ({"Level": [1, 2], "sequence": [1]}, "column 'sequence' has 1 rows"),
        ({"Level": [1, 2], "sequence_id": [1, 2]}, "nearly 'sequence'"),
    ],
)
def test_bad_data_is_named(data, message):
    with pytest.raises(DataError, match=re.escape(message)):
        read(WEATHER, data)


def test_numbers_are_not_taken_for_true_and_false():
    with pytest.raises(DataError, match="not taken for a position"):
        read(finite([True, False]), {"X": [0, 1]})


def test_a_misspelt_label_is_not_taken_for_a_missing_value():
    with pytest.raises(DataError, match="Did you mean 'None'"):
        read(finite(["None", "Low"]), {"X": ["none"]})


@pytest.mark.parametrize("header", ["umbrella", "Umbrela", "Umbrellas", "Rian", "Count (n)", "Wind_0"])
def test_a_near_miss_is_refused_until_observed_settles_it(header):
    data = {"Level": [1.0], header: ["yes"]}
    with pytest.raises(DataError, match=f"column {re.escape(repr(header))} matches no node, but is nearly"):
        read(WEATHER, data)
    assert list(read(WEATHER, data, observed=["Level"]).columns) == ["Level"]


def test_observed_chooses_the_columns():
    data = {"Rain": ["?"], "umbrella": ["no"], "Level": [1.0]}
    assert list(read(WEATHER, data, observed=["Level", "Umbrella"]).columns) == ["Umbrella", "Level"]
    assert list(read(WEATHER, data, observed="Level").columns) == ["Level"]
    with pytest.raises(DataError, match="node 'Count' must be given"):
        read(WEATHER, data, observed=["Count"])
    with pytest.raises(DataError, match="observed lists 'Snow', which is no node"):
        read(WEATHER, data, observed=["Snow"])


def test_names_that_differ_only_in_case_stay_apart():
    both = network(x={"cpd": "Normal(0, 1)"}, X={"cpd": "Normal(0, 1)"})
    assert list(read(both, {"X": [1.0]}).columns) == ["X"]


def test_sequences_come_from_a_column_or_from_lengths():
    data = read(WEATHER, {"Level": range(4), "sequence": ["NA", "NA", "EU", "AS"]}, lengths=[2, 1, 1])
    assert (data.lengths.tolist(), data.labels, data.order) == ([2, 1, 1], ["NA", "EU", "AS"], None)
    assert read(WEATHER, {"Level": range(4)}, lengths=(1, 3.0)).lengths.tolist() == [1, 3]
    with pytest.raises(DataError, match="divide the rows differently"):
        read(WEATHER, {"Level": range(4), "sequence": [1, 1, 2, 2]}, lengths=[1, 3])


def test_interleaved_sequences_are_gathered_in_time_order():
    data = read(WEATHER, {"Level": range(5), "sequence": [7, 3, 7, 3, 7]})
    assert data.columns["Level"].tolist() == [0, 2, 4, 1, 3]
    assert (data.lengths.tolist(), data.labels) == ([3, 2], [7, 3])
    assert data.as_given(data.columns["Level"]).tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    "lengths", [[1, 2], [5], [5, -1], [4, 0], [1.5, 2.5], [], "4", [[1], [1, 2]], [2**63 - 1, 2**63 - 1, 6]]
)
def test_lengths_must_cover_the_rows(lengths):
    with pytest.raises(DataError, match="lengths"):
        read(WEATHER, {"Level": range(4)}, lengths)


DRIVEN = network(Push={"input": True}, Level={"parents": ["Push"], "cpd": "Normal(Push, 1)"})
PUSHED = network(
    Push={"input": True},
    Level={
        "parents": ["Push", "Level[t-1]"],
        "initial": "Normal(0, 1)",
        "cpd": "Normal(Push + Level[t-1], 1)",
    },
)


def test_inputs_must_be_given_in_every_row():
    assert list(read(DRIVEN, {"Push": [1], "Level": [2]}, observed=["Level"]).columns) == ["Push", "Level"]
    with pytest.raises(DataError, match="node 'Push' must be given"):
        read(DRIVEN, {"Level": [2]})
    with pytest.raises(DataError, match=r"row 2 .* is an input, which cannot be missing"):
        read(DRIVEN, {"Push": [1, None], "Level": [2, 3]})


def inputs_after(network, data, inputs, steps, lengths=None):
    reader = DataReader(network)
    return reader.read_inputs(inputs, steps, *reader.read_table(data, lengths))


def test_inputs_for_new_rows():
    driven, weather = {"Push": [0]}, {"Umbrella": ["no"]}
    assert list(inputs_after(DRIVEN, driven, {"Push": [1, 2], "Level": [0, 0]}, 2).columns) == ["Push"]
    assert inputs_after(WEATHER, weather, None, 2).rows == 2
    with pytest.raises(DataError, match="there are 1 rows, but 2 are needed"):
        inputs_after(DRIVEN, driven, {"Push": [1]}, 2)
    with pytest.raises(DataError, match="the model has inputs"):
        inputs_after(DRIVEN, driven, None, 2)
    with pytest.raises(DataError, match="no node has `input = true`"):
        inputs_after(WEATHER, weather, {"Level": [1]}, 1)


def test_each_sequence_gets_its_own_inputs():
    def pushes(**inputs):
        found = inputs_after(PUSHED, {"sequence": [7, 3], "Push": [0, 0]}, {"Push": [1, 2, 3, 4]} | inputs, 2)
        return found.columns["Push"].tolist()

    assert pushes(sequence=["3", "3", "7", "7"]) == [3, 4, 1, 2]
    assert pushes(sequence=[3, 7, 3, 7]) == [2, 4, 1, 3]
    assert pushes(date=["2024-01-03", "2024-01-04", "2024-01-01", "2024-01-02"]) == [1, 2, 3, 4]
    with pytest.raises(DataError, match="the data's sequence 3"):
        pushes(sequence=[7, 7, 4, 4])
    with pytest.raises(DataError, match="the sequences have 3, 1 rows"):
        pushes(sequence=[7, 7, 7, 3])


def test_dated_inputs_go_on_from_the_data():
    def days(first, count):
        return {"date": [f"2024-01-{first + at:02}" for at in range(count)], "Push": [0] * count}

    with warnings.catch_warnings(action="error"):
        assert inputs_after(PUSHED, days(1, 9), days(10, 2), 2).rows == 2
    for first, words in ((1, "do not go on"), (9, "repeats the time"), (12, "start 3 steps after")):
        with pytest.warns(DataWarning, match=words):
            inputs_after(PUSHED, days(1, 9), days(first, 2), 2)


def test_series_are_not_joined_by_position_against_their_labels():
    level = pd.Series([3.0, 2, 1], index=pd.period_range("2024-01", periods=3, freq="M")[::-1])
    assert read(PUSHED, {"Push": [3, 2, 1], "Level": level}).columns["Push"].tolist() == [1, 2, 3]
    push = pd.Series([1.0, 3, 2])
    for data in ({"Push": push, "Level": push.sort_values()}, {"Push": level[::-1], "Level": level}):
        with pytest.raises(DataError, match="Join them first"):
            read(DRIVEN, data)


def test_a_single_row_leaves_out_what_is_missing():
    reader = DataReader(WEATHER, observed=["Umbrella", "Wind"])
    row = reader.read_row({"Umbrella": "no"})
    assert row.columns["Umbrella"].tolist() == [1]
    assert_array_equal(row.columns["Wind"], [[NAN, NAN]])
    assert reader.read_row({"Wind": np.array([1, 2])}).incomplete == {"Umbrella"}
    with pytest.raises(DataError, match="nearly 'Umbrella'"):
        reader.read_row({"Umbrela": "no"})


@pytest.mark.parametrize("kind", ["Int64", "category", None])
def test_long_whole_numbers_keep_their_digits_beside_a_missing_value(kind):
    column = pd.Series([2**53 + 1, None], dtype="Int64").astype(kind) if kind else [2**53 + 1, np.nan]
    assert read(finite([2**53, 2**53 + 1]), {"X": column}).columns["X"].tolist() == [1, -1]
