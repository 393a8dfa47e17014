from tests.searches.earlier_calls import search


def test_no_answer_changes_with_the_backend():
    tally, wrong = search(4, 13)
    assert (tally["right"], wrong) == (4, [])
