from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from pyarrow import compute, parquet

import symbcpd as sc
from symbcpd.formats.data import read
from symbcpd.formats.schema import read_without_model
from tests.formats.networks import finite

LABELS, WHOLE, TRUTHS = ["a", "b", None, "a"], [1, 2, None, 1], [False, True, None, False]
MAKERS = [
    *((LABELS, lambda x, t=t: pa.array(x, t)) for t in (pa.string(), pa.string_view(), pa.binary())),
    *((cells, lambda x: pa.array(x).dictionary_encode()) for cells in (LABELS, WHOLE, TRUTHS)),
    (LABELS, lambda x: pa.array(x).dictionary_encode(null_encoding="encode")),
    (LABELS, lambda x: pa.chunked_array([pa.array(part).dictionary_encode() for part in (x[:1], x[1:])])),
    (LABELS, lambda x: compute.run_end_encode(pa.array(x))),
    *((WHOLE, lambda x, t=t: pa.array(x, t)) for t in (pa.uint8(), pa.int64(), pa.float32())),
    (WHOLE, lambda x: pa.array([each and Decimal(each) for each in x])),
    (TRUTHS, pa.array),
    *(
        (LABELS, lambda x, t=t: pl.Series(x, dtype=t))
        for t in (pl.String, pl.Categorical, pl.Enum(["b", "a"]))
    ),
    *((cells, pl.Series) for cells in (WHOLE, TRUTHS)),
    *((LABELS, lambda x, t=t: pd.Series(x, dtype=t)) for t in ("category", "string", object)),
    (LABELS, lambda x: pd.Series(pd.arrays.ArrowExtensionArray(pa.array(x).dictionary_encode()))),
    *(
        (WHOLE, lambda x, t=t: pd.Series(x, dtype=t))
        for t in ("category", "Int8", "Float32", "int64[pyarrow]")
    ),
    *((TRUTHS, lambda x, t=t: pd.Series(x, dtype=t)) for t in ("category", "boolean", "bool[pyarrow]")),
    (LABELS, lambda x: [pd.NaT if each is None else each for each in x]),
    (LABELS, lambda x: np.array(x, np.dtypes.StringDType(na_object=None))),
]


@pytest.mark.parametrize(("cells", "make"), MAKERS)
def test_a_null_is_missing_in_every_type(cells, make):
    for copies in (1, 600):
        data, expected = {"X": make(cells * copies)}, [0, 1, -1, 0] * copies
        assert_array_equal(read(finite(cells[:2]), data).columns["X"], expected)
        (variable,), rows = read_without_model(data, None, None, {})
        assert list(variable.states) == cells[:2]
        assert_array_equal(rows.columns["X"], expected)


def test_parquet_keeps_a_missing_category(tmp_path):
    pd.DataFrame({"Umbrella": pd.Categorical(["yes", "no", None, "yes"])}).to_parquet(tmp_path / "d.parquet")
    assert sc.load("umbrella").loglik(tmp_path / "d.parquet") == pytest.approx(-2.2835, abs=1e-4)


def test_nulls_in_vectors():
    network = sc.Model.from_dict({"nodes": {"V": {"size": 2, "cpd": "Normal([0, 0], [1, 1])"}}}).network
    for cells in ([[1, 2], None, [None, 4]], [[1, 2], [None, None], [None, 4]]):
        columns = [pa.array(cells), pa.array(cells, pa.list_(pa.int8(), 2)), pl.Series(cells)]
        for column in [*columns, pl.Series(cells, dtype=pl.Array(pl.Int64, 2))]:
            assert_array_equal(read(network, {"V": column}).columns["V"], [[1, 2], [np.nan] * 2, [np.nan, 4]])


def test_a_null_names_no_sequence(tmp_path):
    parquet.write_table(
        pa.table({"X": list("abab"), "sequence": pa.array(LABELS).dictionary_encode()}), tmp_path / "d"
    )
    with pytest.raises(sc.DataError, match=r"row 3.*names no sequence"):
        read(finite(["a", "b"]), tmp_path / "d")


def test_an_index_level_counts_beside_one_that_is_also_a_column():
    frame = pd.DataFrame(
        {"Umbrella": ["yes", "no", "yes", "no"], "sequence": [0, 1, 0, 1], "day": [1, 1, 2, 2]}
    )
    frame = frame.set_index(["sequence", "day"]).assign(day=[1, 1, 2, 2])
    assert sc.load("umbrella").loglik(frame) == pytest.approx(-2.4259, abs=1e-4)


def test_an_index_that_parquet_keeps_as_a_range(tmp_path):
    pd.DataFrame({"Umbrella": ["yes", "no", "no"]}, pd.RangeIndex(2003, 2000, -1, name="year")).to_parquet(
        tmp_path / "d"
    )
    assert read(sc.load("umbrella").network, tmp_path / "d").columns["Umbrella"].tolist() == [1, 1, 0]
