import pytest

from tests.searches import totals


@pytest.mark.slow
@pytest.mark.parametrize("peak", [peak for peak in totals.PEAKS if "sinh" not in peak])
def test_no_peak_is_missed_and_ordinary_ones_are_found(peak):
    wrong, _, ordinary = totals.outcomes(peak, totals.BACKGROUNDS[totals.PEAKS[peak]][len(peak) % 2], 60, 0)
    assert wrong.tolist() == []
    assert ordinary.tolist() == [1, 1, 1]
