import io
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symbcpd as sc
from symbcpd.formats.data import read
from symbcpd.formats.schema import read_without_model

pytestmark = pytest.mark.filterwarnings("error")

WALK = {"X": {"parents": ["X[t-1]"], "initial": "Normal(0, 1)", "cpd": "Normal(X[t-1], 1)"}}
SERIES = sc.Model.from_dict({"nodes": WALK}).network
UMBRELLA = sc.load("umbrella")


def numbered(times, name="date"):
    return pd.DataFrame({name: times, "X": np.arange(len(times), dtype=float)})


def values(data, tmp_path=None):
    if tmp_path:
        (tmp_path / "d.csv").write_text(data if isinstance(data, str) else data.to_csv(index=False), "utf-8")
    return read(SERIES, tmp_path / "d.csv" if tmp_path else data).columns["X"]


def check_every_order(frame, convert):
    """X numbers the steps, so it must come back as 0, 1, 2... with NaN for each dropped row."""
    whole = np.arange(len(frame), dtype=float)
    for rows in (frame, frame[::-1], frame.sample(frac=1, random_state=0)):
        assert_array_equal(convert(rows), whole)
    whole[[3, 9, 10]] = np.nan
    for rows in (frame, frame[::-1]):
        with pytest.warns(sc.DataWarning, match=r"3 steps after.*\(3 in all\)"):
            assert_array_equal(convert(rows[~rows.X.isin([3, 9, 10])]), whole)


@pytest.mark.parametrize(
    "step", ["10ms", "15min", "h", "D", "W", "2W", "MS", "ME", "BME", "QS", "QE", "YS", "YE"]
)
def test_a_regular_series_in_an_index(step):
    frame = numbered(pd.date_range("2019-11-25", periods=30, freq=step))
    check_every_order(frame, lambda rows: values(rows.set_index("date").rename_axis(None)))


@pytest.mark.parametrize(
    ("step", "form"),
    [
        ("D", "%Y-%m-%d"),
        ("D", "%d/%m/%Y"),
        ("D", "%m/%d/%y"),
        ("D", "%d.%m.%Y"),
        ("D", "%a, %d %b %Y"),
        ("D", "%B %d, %Y"),
        ("D", "%Y%m%d"),
        ("D", "%b %d"),
        ("D", "%d-%b"),
        ("D", "%m/%d"),
        ("D", "%d.%m."),
        ("h", "%m/%d/%Y %I:%M %p"),
        ("h", "%Y-%m-%dT%H:%M:%SZ"),
        ("h", "%Y%m%d%H"),
        ("W-MON", "%G-W%V"),
        ("MS", "%d/%m/%Y"),
        ("MS", "%m/%d/%Y"),
        ("MS", "%Y-%m"),
        ("MS", "%YM%m"),
        ("MS", "%b-%y"),
        ("MS", "%Y%m"),
        ("YS", "%d/%m/%y"),
        ("YS", "%Y"),
    ],
)
def test_dates_as_files_spell_them(step, form, tmp_path):
    frame = numbered(pd.date_range("1959-12-20", periods=30, freq=step).strftime(form))
    check_every_order(frame, lambda rows: values(rows, tmp_path))


DAYS = pd.date_range("2024-03-20", periods=30)
HOURS = pd.date_range("2024-03-20 20:00", periods=30, freq="h")
MONTHS = pd.date_range("2019-11-01", periods=30, freq="MS")
QUARTERS = pd.period_range("2019Q3", periods=30, freq="Q")


@pytest.mark.parametrize(
    "columns",
    [
        {"quarter": QUARTERS},
        {"": DAYS},
        {"year": [f"{year}/{(year + 1) % 100:02}" for year in range(1990, 2020)]},
        {"period": [f"{year}H{half}" for year in range(1990, 2005) for half in (1, 2)]},
        {"date": [f"{day.day} {['mars', 'avr.'][day.month - 3]} 2024" for day in DAYS]},
        {"Datum": [f"{day.day}. {['März', 'April'][day.month - 3]} 2024" for day in DAYS]},
        {"t": np.arange(30) / 10},
        {"day": range(100, 130)},
        {"timestamp": DAYS.as_unit("ms").asi8},
        {"date": range(45000, 45030)},
        {"date": DAYS.tz_localize("Europe/Berlin")},
        {"year": MONTHS.year, "month": MONTHS.strftime("%B")},
        {"Year": QUARTERS.year, "Quarter": QUARTERS.quarter},
        {"day": DAYS.day, "month": DAYS.month, "year": DAYS.year},
        {"date": HOURS.date, "time": HOURS.time},
        {"date": HOURS.date, "hour": HOURS.hour},
        {"year": MONTHS.year, "period": MONTHS.strftime("M%m")},
        {"born": DAYS[np.arange(30) * 7 % 30], "date": DAYS},
        {"date": DAYS.strftime("%Y年%m月%d日")},
    ],
    ids=",".join,
)
def test_other_clocks(columns, tmp_path):
    frame = pd.DataFrame(columns | {"X": np.arange(30.0)})
    check_every_order(frame, values)
    check_every_order(frame, lambda rows: values(rows, tmp_path))


@pytest.mark.parametrize(
    "times", [DAYS, DAYS.date, DAYS.tz_localize("Asia/Tokyo"), DAYS - DAYS[0], DAYS.astype(str), QUARTERS]
)
def test_each_kind_of_frame(times, tmp_path):
    def through_parquet(rows):
        rows.set_index("time").rename_axis(None).to_parquet(tmp_path / "d.parquet")
        return values(tmp_path / "d.parquet")

    frame = numbered(times, "time")
    converters = [through_parquet, lambda rows: values(rows.to_dict("list"))]
    converters += [lambda rows: values(pa.table(rows.reset_index(drop=True)))]
    if times is not QUARTERS:
        converters += [lambda rows: values(pl.from_pandas(rows))]
    for convert in converters:
        check_every_order(frame, convert)


TRADING = pd.bdate_range("2023-12-18", periods=60).drop(
    ["2023-12-25", "2023-12-26", "2024-01-01", "2024-01-17"]
)
SESSION = pd.timedelta_range("9h30min", "15h30min", freq="30min").delete([5, 6])
ROUND_THE_CLOCK = pd.date_range("2024-01-01", periods=600, freq="h")
ROUND_THE_CLOCK = ROUND_THE_CLOCK[ROUND_THE_CLOCK.day_of_week < 5]


def in_utc(zone, hours):
    """A market's hours over a change of its clocks, with a holiday."""
    days = pd.bdate_range("2024-02-05", "2024-05-03").delete(8)
    times = pd.DatetimeIndex([day + pd.Timedelta(hours=hour) for day in days for hour in hours])
    return times.tz_localize(zone).tz_convert("UTC")


@pytest.mark.parametrize(
    "times",
    [
        TRADING,
        TRADING[3:7],
        pd.to_datetime(["2024-01-05", "2024-01-08"]),
        pd.to_datetime(["2024-01-05", "2024-01-08", "2024-01-09"]),
        HOURS[:2],
        MONTHS[2:5],
        QUARTERS[:2],
        [day + time for day in TRADING[:2] for time in SESSION][:-4],
        ROUND_THE_CLOCK,
        in_utc("America/New_York", range(4, 20)),
        in_utc("Australia/Sydney", range(10, 16)),
        in_utc("America/Chicago", range(-7, 16)),
        pd.date_range("2024-03-30", periods=9000, freq="h", tz="Europe/Berlin").tz_localize(None),
        TRADING.tz_localize("Asia/Tokyo"),
        TRADING - pd.Timedelta(days=1),
        (TRADING - TRADING[0]).days + 1,
        [day + time for day in TRADING[:8] for time in SESSION],
        pd.date_range("2024-03-30", periods=6000, freq="h", tz="Europe/Berlin").tz_localize(None),
        pd.date_range("2024-01-03", periods=40, freq="2B"),
        pd.bdate_range("2024-01-01", periods=40, freq="C", weekmask="Mon Wed Fri"),
        [day + time for day in TRADING[:2] for time in SESSION[:5]],
        pd.date_range("2024-11-02", periods=120, freq="30min", tz="America/New_York").tz_localize(None),
        DAYS[0] + pd.to_timedelta(60 * np.arange(50) + np.random.default_rng(0).normal(size=50), "s"),
    ],
)
def test_closed_hours_and_jitter_are_no_missing_steps(times):
    frame = numbered(times, "day")
    assert_array_equal(values(frame), frame.X)
    assert_array_equal(values(frame[::-1]), frame.X)


@pytest.mark.parametrize(
    "column",
    [
        {"time": [0.52, 0.31, 0.95, 0.44, 0.61, 0.38]},
        {"version": ["1.2.10", "1.1.10", "1.3.11", "1.4.11", "1.5.11", "1.6.11"]},
        {"time": [[1], [2], [3], [4], [5], [6]], "notes": dict.fromkeys(range(6))},
        {"shop": [f"Market {at}" for at in (13, 11, 12, 11, 17, 15)]},
        {"trial": [f"Set {at}" for at in (3, 1, 2, 1, 7, 5)]},
        {"ages": ["10-12", "01-03", "10-12", "04-06", "07-09", "01-03"]},
        {"days_left": [6, 5, 4, 3, 2, 1]},
        {"day": [29, 30, 31, 1, 2, 3]},
        {"month": [1, 1, 1, 2, 2, 2]},
        {"hour": [22, 23, 0, 1, 2, 3]},
        {"time": ["22:00", "23:00", "00:00", "01:00", "02:00", "03:00"]},
        {"date": DAYS[[0, 1, 4, 4, 5, 6]], "step": range(6)},
        {"date": ["2024-01-01", "2024-01-02", "", "2024-01-04", "2024-01-05", "2024-01-06"]},
    ],
    ids=",".join,
)
def test_what_moves_no_row(column):
    assert_array_equal(values(column | {"X": np.arange(6.0)}), np.arange(6))


@pytest.mark.parametrize(
    ("dates", "message"),
    [
        ("2024-01-01 2024-01-02 2024-01-02 2024-01-03", r"row 3 \(line 4\): '2024-01-02' repeats .* row 2"),
        ("2024-01-01 2024-01-02 2024-01-01 2024-01-02", "column 'sequence'"),
        ("2024-01-03 2024-01-02 soon 2024-01-01", "'soon' is no time"),
        ("2024-01-01 2024-01-02 2024-01-03 2204-01-04", "'2204-01-04' comes 65,7.* Correct it"),
        ("03/05/2024 01/09/2024 07/02/2024 11/03/2024", "its day or its month first"),
    ],
)
def test_dates_that_give_no_order_are_named(dates, message, tmp_path):
    with pytest.raises(sc.DataError, match=f"d.csv: column 'date', .*{message}"):
        values(numbered(dates.split()), tmp_path)


def only(kept, whole):
    expected = np.full(kept[-1] + 1, np.nan)
    expected[kept] = kept
    return whole.iloc[kept], expected


SPARSE = np.cumsum([0, 3, 1, 5, 2, 7, 4, 2, 9, 3, 6])


@pytest.mark.parametrize(
    ("times", "name", "kept"),
    [
        (pd.date_range("2020", periods=50, freq="ME"), "date", SPARSE),
        (pd.date_range("2020", periods=50, freq="W"), "date", SPARSE),
        (range(50), "step", SPARSE),
        (DAYS, "date", np.cumsum([0, 2, 2, 1, 3, 2, 2, 1, 2, 3])),
        (pd.date_range("2020", periods=48, freq="h"), "date", np.r_[:20, 30:48]),
        (pd.date_range("2020", periods=47, freq="h"), "date", np.r_[:23, 28:47]),
        (pd.date_range("2020", periods=40, freq="h"), "date", np.r_[:16, 24:40][:-3]),
        (pd.date_range("2020", periods=70, freq="h"), "date", np.r_[:22, 29:43, 49:70]),
        (ROUND_THE_CLOCK, "date", np.r_[:45, 52:400]),
        (pd.DatetimeIndex([day + time for day in DAYS for time in SESSION]), "date", np.r_[:99, 231:330]),
        (DAYS, "date", np.array([0, 1, 3])),
        (pd.date_range("2020-01-06 09:00", periods=600, freq="bh"), "date", np.r_[:160, 320:600]),
        (pd.bdate_range("2020", periods=99), "date", np.flatnonzero(np.arange(99) % 7 % 3 < 2)),
    ],
)
def test_long_and_frequent_runs_of_dropped_rows_are_filled(times, name, kept):
    frame, expected = only(kept, numbered(times, name))
    with pytest.warns(sc.DataWarning, match="taken as missing values"):
        assert_array_equal(values(frame), expected)


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (DAYS[0] + pd.to_timedelta(SPARSE, "D"), "the times are uneven"),
        (DAYS[0] + pd.to_timedelta(np.random.default_rng(0).exponential(100, 50).cumsum(), "s"), "uneven"),
        (DAYS[0] + pd.to_timedelta(np.random.default_rng(0).geometric(0.03, 50).cumsum(), "D"), "uneven"),
        (
            pd.date_range("2024-03-30", periods=60, freq="h").delete(26),
            "row 27.* dropped row or .*summer.*zone",
        ),
        (DAYS[[0, 2]], "so few times.*Add a row.*'step'"),
        (DAYS[[0, 2, 4]], "so few times"),
        (MONTHS[[0, 2, 4]], "so few times"),
        (MONTHS[[0, 11]], "so few times"),
        (HOURS[[0, 1, 24]], "so few times"),
        ([1990, 1992], "so few times"),
    ],
)
def test_what_the_dates_do_not_decide_is_said(times, message):
    with pytest.warns(sc.DataWarning, match=message):
        assert_array_equal(values(numbered(times)), range(len(times)))


@pytest.mark.parametrize(
    "columns",
    [
        {"anno": range(1990, 2020)},
        {"site": "a", "obs_date": DAYS.strftime("%Y%m%d").astype(int)},
        {"visit": DAYS},
    ],
    ids=",".join,
)
def test_a_series_of_dates_under_another_name_is_reversed_but_not_sorted(columns):
    frame = pd.DataFrame(columns | {"X": np.arange(30.0)})
    assert_array_equal(values(frame[::-1]), range(30))
    with pytest.raises(sc.DataError, match="rows are not in its order"):
        values(frame.sample(frac=1, random_state=0))


@pytest.mark.parametrize("length", [2, 40])
def test_dates_of_birth_move_no_row(length, tmp_path):
    born = DAYS[0] - pd.to_timedelta(np.random.default_rng(0).integers(20_000, size=40), "D")
    frame = numbered(born, "birth_date").assign(sequence=np.arange(40) // length)
    for place in (None, tmp_path):
        with pytest.warns(sc.DataWarning, match="'birth_date'.*taken as they come.*in no order"):
            assert_array_equal(values(frame, place), range(40))
    assert_array_equal(values(frame.assign(step=range(40))), range(40))


@pytest.mark.parametrize("form", ["{} stycznia 2024", "{} января 2024", "{}-sty-24", "2024/I/{}"])
def test_dates_that_cannot_be_read_are_named(form, tmp_path):
    frame = numbered([form.format(day) for day in range(9, 0, -1)], "kiedy")
    with pytest.warns(sc.DataWarning, match="'kiedy'.*cannot be read"):
        assert_array_equal(values(frame, tmp_path), range(9))


def test_a_row_dropped_when_another_region_changes_its_clocks_is_a_missing_step():
    times = pd.date_range("2024-03-01", periods=6000, freq="h", tz="Europe/Berlin").tz_localize(None)
    frame, expected = only(np.flatnonzero(times != "2024-03-10 02:00"), numbered(times))
    with pytest.warns(sc.DataWarning, match=r"\(1 in all\)"):
        assert_array_equal(values(frame), expected)


def test_trading_days_without_a_year():
    frame = numbered(TRADING.strftime("%b %d"))
    assert_array_equal(values(frame[::-1]), frame.X)


@pytest.mark.parametrize("dates", [DAYS, DAYS.astype(str), DAYS.strftime("%m/%d/%Y"), range(1990, 2020)])
@pytest.mark.parametrize("by_row", [False, True])
def test_a_stream_compares_dates_between_calls(dates, by_row):
    frame = pd.DataFrame({"date": dates[:8], "Umbrella": ["yes", "no"] * 4})
    stream = UMBRELLA.compile().stream()

    def give(rows):
        if by_row:
            return [stream.update(row)["Rain"].probabilities for row in rows.to_dict("records")]
        return stream.extend(rows)["Rain"].probabilities

    give(frame[:4])
    with pytest.raises(sc.DataError, match="in time order"):
        give(frame[1:3])
    with pytest.warns(sc.DataWarning, match="3 steps after"):
        found = give(frame[6:])
    expected = UMBRELLA.filter({"Umbrella": ["yes", "no", "yes", "no", None, None, "yes", "no"]})
    assert_allclose(found, expected["Rain"].probabilities[6:])
    assert stream.loglik == pytest.approx(expected.loglik)


@pytest.mark.parametrize("calls", [[[0], [2], [3]], [[0], [9], [10]], [[0, 2], [4, 5, 6]]])
def test_a_stream_tells_of_a_skip_between_its_first_rows(calls):
    stream, days = UMBRELLA.compile().stream(), pd.date_range("2024-01-01", periods=11)
    with pytest.warns(sc.DataWarning) as caught:
        for call in calls:
            stream.extend({"date": days[call], "Umbrella": ["yes"] * len(call)})
    assert any("earlier ones may have skipped steps" in str(each.message) for each in caught)


def test_a_stream_of_trading_days_skips_no_step():
    stream = UMBRELLA.compile().stream(lag=1)
    for day in TRADING:
        stream.update({"date": day, "Umbrella": "yes"})
    assert stream.rows == len(TRADING)


def test_a_stream_names_the_hour_that_summer_time_may_have_skipped():
    stream, hours = UMBRELLA.compile().stream(), pd.date_range("2024-03-30 20:00", periods=8, freq="h")
    stream.extend({"date": hours[:6], "Umbrella": ["yes"] * 6})
    with pytest.warns(sc.DataWarning, match="dropped row or the start of summer time"):
        stream.update({"date": hours[7], "Umbrella": "yes"})
    assert stream.rows == 7


def test_a_static_model_has_no_clock():
    network = sc.Model.from_dict({"nodes": {"X": {"cpd": "Normal(0, 1)"}}}).network
    assert_array_equal(read(network, numbered(DAYS[[5, 0, 0, 1]])).columns["X"], range(4))


def test_an_input_is_needed_at_a_dropped_step():
    network = sc.Model.from_dict({"nodes": WALK | {"U": {"input": True}}}).network
    with pytest.raises(sc.DataError, match=r"inputs \('U'\) are needed at every step"):
        read(network, numbered(DAYS[[0, 1, 2, 4]]).assign(U=1))


def test_results_come_in_the_order_of_the_rows_given():
    warnings.simplefilter("ignore", sc.DataWarning)
    text = "sequence,year,Umbrella\nb,2002,no\na,2004,yes\na,2002,no\nb,2001,yes\na,2001,yes\n"
    frame = pd.read_csv(io.StringIO(text))
    clean = {"Umbrella": ["yes", "no", "yes", "no", None, "yes"]}, [2, 4]
    assert UMBRELLA.loglik(frame) == pytest.approx(UMBRELLA.loglik(*clean), rel=1e-14)
    found = UMBRELLA.smooth(frame)
    expected = UMBRELLA.smooth(*clean)["Rain"].probabilities[[1, 5, 3, 0, 2], 0]
    assert_allclose(found.to_pandas()["Rain=yes"], expected)
    assert (found.lengths.tolist(), list(found.to_pandas().sequence)) == ([2, 3], list("baaba"))
    assert_array_equal(UMBRELLA.viterbi(frame)["Rain"], UMBRELLA.viterbi(*clean)["Rain"][[1, 5, 3, 0, 2]])
    assert_allclose(*(UMBRELLA.predict(*data)["Rain"].probabilities for data in ([frame], clean)))
    pairs = UMBRELLA.compile().pairwise(frame).to_pandas()
    assert list(pairs.sequence) == list("baa")
    assert_allclose(
        pairs["Rain=yes>yes"], UMBRELLA.compile().pairwise(*clean)["Rain"].probabilities[[0, 3, 1], 0, 0]
    )


def test_a_stream_answers_for_the_rows_given():
    frame = pd.DataFrame({"Umbrella": ["no", "yes", "yes"]}, DAYS[2::-1])
    found = UMBRELLA.compile().stream().extend(frame)["Rain"].probabilities
    assert_allclose(found[1:, 0], [621 / 703, 9 / 11])
    with pytest.raises(sc.DataError, match="Sort the rows"):
        UMBRELLA.compile().stream(lag=1).extend(frame)


def test_series_with_different_dates_are_not_joined_by_position():
    rain = pd.Series(["yes", "no"], DAYS[:2])
    with pytest.raises(sc.DataError, match="other dates in its index"):
        UMBRELLA.loglik({"Rain": rain, "Umbrella": rain[::-1]})


def test_joined_frames_are_not_taken_for_one_series():
    joined = pd.concat({"a": numbered(DAYS[:2])[["X"]], "b": numbered(DAYS[:3])[["X"]]})
    with pytest.raises(sc.DataError, match="Name the level"):
        values(joined)
    assert read(SERIES, joined.rename_axis(["sequence", None])).lengths.tolist() == [2, 3]


def test_learning_orders_a_short_panel_by_its_years():
    panel = {"sequence": list("aaabbb"), "year": [2003, 2002, 2001] * 2, "A": list("xyzzyx")}
    assert read_without_model(panel, None, None, {})[1].columns["A"].tolist() == [2, 1, 0, 0, 1, 2]


def test_learning_follows_the_dates():
    cause = np.random.default_rng(0).integers(2, size=201)
    frame = pd.DataFrame({"date": pd.date_range("2020", periods=200), "A": cause[1:], "B": cause[:-1]})
    assert sc.learn(frame[::-1], dynamic=True, restarts=0).edges == (("A[t-1]", "B"),)
    assert sc.learn(frame, restarts=0).model.nodes == ("A", "B")


def test_a_stream_does_not_take_months_for_days():
    stream = UMBRELLA.compile().stream()
    for year in (2020, 2021):
        stream.extend({"date": [f"01/{month:02}/{year}" for month in range(1, 13)], "Umbrella": ["no"] * 12})
    assert stream.rows == 24
