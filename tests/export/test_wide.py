"""Exports of wide Gaussian emissions, against SciPy's densities summed over all paths."""

from itertools import product

import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

from tests.export.running import c_list, model, run_c
from tests.export.test_gradients import loaded, paths

START, TRANSITION = np.array([0.4, 0.6]), np.array([[0.7, 0.3], [0.2, 0.8]])
CHAIN = {"states": 2, "parents": ["S[t-1]"], "initial": START, "cpd": TRANSITION}
# For each: its size, its CPD, and in state s at input x, each component's weight, mean and covariance.
CASES = {
    "full": (7, "MultivariateNormal(mu[S], C[S])", lambda v, s, x: [(1, v["mu"][s], v["C"][s])]),
    "diagonal": (16, "Normal(mu[S], sd[S])", lambda v, s, x: [(1, v["mu"][s], np.diag(v["sd"][s] ** 2))]),
    "tied regression": (
        16,
        "MultivariateNormal(mu[S] + sd[S]*X, 2*C[0])",
        lambda v, s, x: [(1, v["mu"][s] + v["sd"][s] * x, 2 * v["C"][0])],
    ),
    "mixture": (
        6,
        "Mixture(w[S], [MultivariateNormal(mu[S], C[S]), MultivariateNormal(sd[S], C[0])])",
        lambda v, s, x: zip(v["w"][s], (v["mu"][s], v["sd"][s]), (v["C"][s], v["C"][0]), strict=True),
    ),
    "diagonal mixture": (
        8,
        "Mixture(w[S], [Normal(mu[S], sd[S]), Normal(mu[0], sd[1])])",
        lambda v, s, x: [
            (w, v["mu"][i], np.diag(v["sd"][j] ** 2))
            for w, i, j in zip(v["w"][s], (s, 0), (s, 1), strict=True)
        ],
    ),
}
X = np.array([0.5, -1, 2, 0.25, 1])


def values_of(size, seed):
    rng = np.random.default_rng(seed)
    roots = rng.integers(-2, 3, (2, size, size)) / 4
    covariances = roots @ roots.transpose(0, 2, 1) + np.eye(size)
    means, sds, weights = (
        rng.normal(size=(2, size)) / 3,
        1 + rng.random((2, size)),
        [TRANSITION, 1 - TRANSITION],
    )
    return {"mu": means, "C": covariances, "sd": sds, "w": weights[seed]}


class Case:
    """A model, other values of its parameters, and data with gaps."""

    def __init__(self, name, size=None):
        usual, cpd, self._components = CASES[name]
        size = size or usual
        own, self.values = ({k: x for k, x in values_of(size, at).items() if k in cpd} for at in (0, 1))
        inputs = {"X": {"input": True}} if "X" in cpd else {}
        network = model(own, S=CHAIN, **inputs, Y={"size": size, "parents": ["S", *inputs], "cpd": cpd})
        self.kernel, y = network.compile([*inputs, "Y"]), np.random.default_rng(2).normal(size=(5, size))
        y[1, [0, 3]] = y[2] = y[3, -1] = np.nan
        self.data = {"X": X, "Y": y} if inputs else {"Y": y}

    def logs(self, values):
        found = np.zeros((5, 2))
        for (t, y), s in product(enumerate(self.data["Y"]), range(2)):
            if (seen := ~np.isnan(y)).any():
                parts = (
                    np.log(weight) + multivariate_normal(mean[seen], cov[seen][:, seen]).logpdf(y[seen])
                    for weight, mean, cov in self._components(values, s, X[t])
                )
                found[t, s] = logsumexp(list(parts))
        return found

    def expected(self):
        """The log-likelihood, the filter, the smoother, and the best path's score and states."""
        logs, every = self.logs(self.values), np.array(list(product(range(2), repeat=5)))
        loglik, smoothed = paths(START, TRANSITION, logs)
        filtered = np.array([paths(START, TRANSITION, logs[: t + 1])[1][-1] for t in range(5)])
        priors = START[every[:, 0]] * TRANSITION[every[:, :-1], every[:, 1:]].prod(axis=1)
        scores = np.log(priors) + logs[np.arange(5), every].sum(axis=1)
        return loglik, filtered, smoothed, scores.max(), every[scores.argmax()]

    def check_gradient(self, found, part=lambda loglik, _: loglik):
        """Along a random direction in each parameter. A covariance's gradient is in its lower triangle."""
        for name, value in self.values.items():
            step = np.random.default_rng(3).normal(size=np.shape(value))
            moved = np.tril(step) + np.tril(step, -1).transpose(0, 2, 1) if name == "C" else step
            up, down = (self.logs(self.values | {name: value + h * moved}) for h in (1e-6, -1e-6))
            slope = (part(*paths(START, TRANSITION, up)) - part(*paths(START, TRANSITION, down))) / 2e-6
            assert np.vdot(np.asarray(found[name]), step) == pytest.approx(slope, abs=1e-6), name


SLOW = [*product(list(CASES)[1:], ["numpy"]), *product(["full", "diagonal"], ["torch"]), ("full", "jax")]


@pytest.mark.parametrize(
    ("name", "target"),
    [("full", "numpy"), *(pytest.param(*each, marks=pytest.mark.slow) for each in SLOW)],
)
def test_each_function_equals_a_sum_over_paths(name, target, tmp_path):
    case = Case(name)
    module, given = loaded(case.kernel, target, tmp_path), (case.data, case.values)
    loglik, filtered, smoothed, score, path = case.expected()
    assert float(module["loglik"](*given)) == pytest.approx(loglik, rel=1e-12)
    assert np.asarray(module["filter"](*given)[1]["S"]) == pytest.approx(filtered, abs=1e-12)
    assert np.asarray(module["smooth"](*given)[1]["S"]) == pytest.approx(smoothed, abs=1e-12)
    best, states = module["viterbi"](*given)
    assert (float(best), states["S"].tolist()) == (pytest.approx(score, rel=1e-12), path.tolist())
    case.check_gradient(module["gradient"](*given)[1])
    if target == "torch":
        torch = pytest.importorskip("torch")
        tensors = {key: torch.tensor(x, requires_grad=True) for key, x in case.values.items()}
        module["smooth"](case.data, tensors)[1]["S"][1, 0].backward()
        case.check_gradient({key: x.grad for key, x in tensors.items()}, lambda _, found: found[1, 0])
    if name == "full" and target != "jax":  # which would compile again
        thin = np.eye(7)
        thin[1, 2] = thin[2, 1] = 1 - 1e-10
        for rows in ([0], [1]):  # without and with gaps
            found = module["loglik"]({"Y": case.data["Y"][rows]}, {"C": np.array([np.eye(7), thin])})
            assert np.isnan(float(found))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["tied regression", "diagonal"])
def test_each_function_in_c_equals_a_sum_over_paths(name, tmp_path):
    case = Case(name)
    case.kernel.export("c", tmp_path, name="m")
    columns, size = ", ".join(case.data).lower(), case.data["Y"].shape[1]
    arrays = ", ".join(f"{key.lower()}[] = {{{c_list(x)}}}" for key, x in (case.data | case.values).items())
    members = [(key + "_" * key.isupper(), key.lower(), x.size) for key, x in case.values.items()]
    loop = "for (int i = 0; i < {}; i++) {{ {}; }}".format
    main = f"""static m_model m; m_parameters p = m_defaults, g; m_state state = {{0}};
    static double work[100000], out[10], {arrays}; int64_t path[5];
    {" ".join(loop(n, f"((double *)&p.{member})[i] = {source}[i]") for member, source, n in members)}
    m_prepare(&m, &p); show(m_loglik(&m, 5, {columns}, work));
    m_filter(&m, 5, {columns}, out, work); {loop(10, "show(out[i])")}
    m_smooth(&m, 5, {columns}, out, work); {loop(10, "show(out[i])")}
    show(m_viterbi(&m, 5, {columns}, path, work)); {loop(5, "show(path[i])")}
    {loop(5, f"m_step(&m, &state, {'x[i], ' * ('X' in case.data)}y + {size} * i, out, work), show(out[0])")}
    m_gradient(&m, 5, {columns}, &g, work);
    {" ".join(loop(n, f"show(((double *)&g.{member})[i])") for member, _, n in members)}"""
    found, expected = run_c(tmp_path, "m", main), case.expected()
    assert found[:32] == pytest.approx(np.hstack([*map(np.ravel, expected), expected[1][:, 0]]), abs=1e-10)
    gradients = np.split(found[32:], np.cumsum([n for *_, n in members]))
    case.check_gradient(dict(zip(case.values, gradients, strict=False)))


@pytest.mark.slow
def test_the_code_does_not_grow_with_the_vector(tmp_path):
    files = (Case("full", size).kernel.export("numpy", tmp_path, name="m")[0] for size in (19, 38))
    short, long = (each.read_text().count(" = ") for each in files)
    assert long < 1.2 * short
