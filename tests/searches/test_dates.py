from tests.searches.dates import case, search


def test_dated_series_are_read_as_they_were_made():
    for seed, outcome in (search(60) | search(1, 583)).items():
        frame, step, expected, _ = case(seed)
        is_sparse = len(frame) < len(expected) / 2
        assert outcome == "right" or (is_sparse and outcome == "warned"), (seed, step)


def test_outages_and_short_series_do_not_pass_in_silence():
    assert all(search(1, seed) == {seed: "warned"} for seed in (861, 3452, 4751))
    assert search(1, 618) == {618: "right"}
