import pytest

from tests.searches.arrays import TEMPLATES, search


@pytest.mark.slow
@pytest.mark.parametrize("rule", TEMPLATES)
def test_a_rule_for_arrays_accepts_true_claims_and_no_false_one(rule):
    counts = search(rule, 6)
    assert not counts["wrong"] and not counts["mislabelled"]
    assert counts["proved by it"] > counts["undecided"]
    assert counts["false, and not proved"]
