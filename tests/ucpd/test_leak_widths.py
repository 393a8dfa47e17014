import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import sympy as sp

import symbcpd as sc
from tests.oracles.divergences import agrees

PROCESSES = partial(ProcessPoolExecutor, mp_context=multiprocessing.get_context("spawn"))


@pytest.mark.parametrize("pool", [ThreadPoolExecutor, PROCESSES])
def test_a_sweep_on_an_executor(pool):
    with pool(1) as executor:
        found = sc.unify(sc.load("paper-4"), "Y").sweep(["sqrt(0.001)", 0.25, 0.5], executor=executor)
    truths = [
        "2.25527633426104365311435637441e-428",
        "1.38489764887562158203280892999e-4",
        "0.108943126732214105381515537897",
    ]
    assert all(agrees(result.value, truth, 30) for result, truth in zip(found, truths, strict=True))
    assert [result.leading for result in found] == [(sp.exp(16) / 2 - sp.S.Half) * sp.exp(-1000), None, None]


def test_a_sweep_gives_the_worst_row_or_the_one_asked_for():
    u = sc.unify(sc.load("paper-2"), "V")
    assert u.sweep([0.1], digits=5)[0].text == "3.5429e-45"
    assert u.sweep([0.1], {"U": 1}, digits=5)[0].text == "2.9761e-45"


@pytest.mark.parametrize(
    ("name", "node", "limit"), [("paper-2", "V", 1e-12), ("paper-4", "Y", 1e-3), ("paper-1", "X", "1e-500")]
)
def test_the_widest_width_meets_the_limit_and_a_little_more_does_not(name, node, limit):
    u = sc.unify(sc.load(name), node)
    width = u.widest(limit)
    meets, passes = u.sweep([width, width * sp.Rational(10001, 10000)])
    assert sp.Float(meets.value) <= sp.Float(limit) < sp.Float(passes.value)


def test_a_limit_that_no_width_passes():
    assert sc.unify(sc.load("paper-1"), "X").widest(0.1) is sp.oo  # flat bumps give 0.082
    assert sc.unify(sc.load("paper-5"), "Y").widest(1e-12) is sp.oo


def test_the_widest_width_holds_for_every_value_of_a_continuous_parent():
    paper = sc.load("paper-5")
    width = sc.unify(paper, "Z_nonlinear").widest(1e-12)
    assert (width.over, width.guarantee) == ("all values of Y, U", "bounded")
    near, far = (sc.unify(paper, "Z_nonlinear", width).kl({"U": 1, "Y": y}, digits=5).value for y in (5, 30))
    assert near < far <= 1e-12 < far * 1.01
    assert pickle.loads(pickle.dumps(width)).over == width.over


def test_parents_that_slide_all_rows_together_cost_no_width():
    u = sc.unify(sc.load("paper-5"), "Z")
    assert u.widest(1e-12) == u.widest(1e-12, {"U": 1, "Y": 40})
    assert u.widest(1e-12).guarantee == "enclosed"
    assert u.sweep([0.2], digits=3)[0].over == "Y = 0; Y = 1; Y = 2"


@pytest.mark.slow
def test_the_widest_width_stops_before_a_hump_that_lies_between_the_widths_tried():
    # Two far rows come to cancel the near one, so that the divergence in the first row rises and falls.
    rows = ["Binomial(1, 0.5)", "Binomial(1, 0.9)", "Binomial(1, 0.3)", "Binomial(1, 0.3)"]
    parent = {"states": 4, "cpd": [0.25] * 4}
    u = sc.unify(sc.Model.from_dict({"nodes": {"X": parent, "Y": {"parents": ["X"], "cpd": rows}}}), "Y")

    def divergence(width):
        weights = np.exp(-(np.arange(4) ** 2) / (2 * width**2))
        chance = weights @ [0.5, 0.9, 0.3, 0.3] / weights.sum()
        return -np.log(4 * chance * (1 - chance)) / 2

    widths = np.linspace(0.2, 5, 20_001)
    values = np.array(list(map(divergence, widths)))
    limit = values.max() * 0.999
    assert float(u.widest(limit, {"X": 0})) == pytest.approx(widths[np.argmax(values > limit)], rel=0.02)
    assert float(u.widest(limit, {"X": 0})) <= widths[np.argmax(values > limit)]


@pytest.mark.parametrize("limit", [0, -1, "w", None, float("nan"), "[1, 2]"])
def test_a_limit_that_is_no_positive_number(limit):
    with pytest.raises(sc.Error, match="max_kl"):
        sc.unify(sc.load("paper-1"), "X").widest(limit)


@pytest.mark.parametrize(
    ("widths", "options"), [("0.1", {}), ([-1], {}), ([0.1], {"executor": 4}), ([0.1], {"digits": 0})]
)
def test_a_bad_sweep(widths, options):
    with pytest.raises(sc.Error):
        sc.unify(sc.load("paper-1"), "X").sweep(widths, **options)
