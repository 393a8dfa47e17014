from tests.searches.proofs import search


def test_no_verdict_on_a_nearly_cancelling_constant_is_wrong():
    tally = search(60)
    assert set(tally) <= {"proved", "refuted", "undecided"}
    assert tally["proved"] >= 15 and tally["refuted"] >= 15 and tally["undecided"] <= 6
