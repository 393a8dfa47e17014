"""Short runs of the search for false instances. A search fails if all that it tried was undecided."""

import pytest

from tests.searches import rules


@pytest.mark.slow
def test_no_formula_in_an_entry_is_false():
    tally = rules.search_entries(2)
    assert len(tally) > 250 and not tally.failures


def test_a_false_formula_would_be_found(monkeypatch):
    monkeypatch.setitem(rules.FUNCTIONS["lowergamma", 2].reductions, "a == 1", "1 + exp(-x)")
    monkeypatch.setattr(rules, "calls", lambda: [("lowergamma", (), rules.FUNCTIONS["lowergamma", 2])])
    assert [counts["wrong"] for counts in rules.search_entries(2).failures.values()] == [2]


@pytest.mark.slow
def test_no_instance_of_an_axiom_is_false():
    assert not rules.search_axioms(1).failures


@pytest.mark.slow
def test_no_claim_with_a_slip_is_decided_wrongly():
    counts = rules.search_claims(12, seconds=20)["claims"]
    assert not counts["wrong"] and counts["right"] >= 6
