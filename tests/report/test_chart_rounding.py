"""A chart leaves out the points at which floats lose a density's digits."""

import numpy as np

import symbcpd as sc
from symbcpd.report import charts


def test_a_density_whose_terms_cancel_is_drawn_only_where_it_is_right(monkeypatch, tmp_path):
    drawn, series = [], charts.Series
    monkeypatch.setattr(
        charts, "Series", lambda *args, **named: drawn.append(series(*args, **named)) or drawn[-1]
    )
    y = {"parents": ["S"], "cpd": "Density(exp(5)*(cosh(y) - sinh(Abs(y))), y, 5, oo)"}
    network = sc.Model.from_dict({"nodes": {"S": {"states": [0, 1], "cpd": [0.5, 0.5]}, "Y": y}})
    network.report(nodes=["Y"], digits=5, seconds=5).save(tmp_path / "report.html")
    x, density = next(each for each in drawn if each.style == "wide").outline()
    assert len(x) > 10
    # Nine digits, less those that the density's condition number, x, costs.
    assert (abs(density / np.exp(5 - x) - 1) < 1e-9 * x).all()
