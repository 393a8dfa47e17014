import pytest

from tests.searches.arrays import TEMPLATES, generated, search


@pytest.mark.slow
@pytest.mark.parametrize("rule", TEMPLATES)
def test_a_rule_for_arrays_accepts_true_claims_and_no_false_one(rule):
    intact = [seed for seed in range(30) if generated(rule, seed)[1]]
    counts = search(rule, [*intact[:2], *sorted(set(range(30)) - set(intact))[:4]])
    assert not counts["wrong"] and not counts["mislabelled"]
    assert counts["proved by it"] > counts["undecided"]
    assert counts["false, and not proved"]
