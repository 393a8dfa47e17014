"""Exported gradients, PyTorch's autograd and supplied log-likelihoods, against sums over all paths."""

import runpy
from itertools import product

import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import multivariate_normal, norm

import symbcpd as sc
from tests.export.running import c_list, model, run_c

START, TRANSITION = np.array([0.5, 0.5, 0]), np.array([[0.5, 0.5, 0], [0, 0.7, 0.3], [0.2, 0, 0.8]])
CHAIN = model(S={"states": 3, "parents": ["S[t-1]"], "initial": START, "cpd": TRANSITION})
LOGS = np.array([[-1, -2, -0.5], [-np.inf, -0.3, -1], [np.nan] * 3, [-2, -1, -3]])
Y = np.array([0.3, np.nan, -1.2, 2.0])
HAMILTON = model(
    {"p": 0.7, "q": 0.9, "mu": [-1, 0.5], "s": 0.2},
    S={"states": 2, "parents": ["S[t-1]"], "initial": "stationary", "cpd": [["p", "1 - p"], ["1 - q", "q"]]},
    Y={"parents": ["S"], "cpd": "Normal(mu[S], exp(s))"},
)
LEVEL = model(
    {"a": 0.6, "s": 0.8, "r": 0.5},
    X={"parents": ["X[t-1]"], "initial": "stationary", "cpd": "Normal(a*X[t-1], s)"},
    Y={"parents": ["X"], "cpd": "Normal(X, r)"},
)


def paths(start, transition, logs):
    """The log-likelihood, and each step's posterior."""
    every = np.array(list(product(range(len(start)), repeat=len(logs))))
    with np.errstate(divide="ignore"):
        scores = np.log(start[every[:, 0]] * transition[every[:, :-1], every[:, 1:]].prod(axis=1))
    scores += np.nan_to_num(logs, neginf=-np.inf)[np.arange(len(logs)), every].sum(axis=1)
    return logsumexp(scores), np.tensordot(np.exp(scores - logsumexp(scores)), np.eye(len(start))[every], 1)


def hamilton(p, q, mu, s):
    logs = norm.logpdf(Y[:, None], mu, np.exp(s))
    return paths(np.array([1 - q, 1 - p]) / (2 - p - q), np.array([[p, 1 - p], [1 - q, q]]), logs)


def level(a, s, r):
    steps = np.flatnonzero(~np.isnan(Y))
    covariance = s**2 / (1 - a**2) * a ** abs(steps[:, None] - steps) + r**2 * np.eye(len(steps))
    return (multivariate_normal(cov=covariance).logpdf(Y[steps]),)


def differences(function, values):
    def slope(name, at):
        step = 1e-6 * (np.arange(np.size(values[name])) == at).reshape(np.shape(values[name]))
        return (
            function(**values | {name: values[name] + step})
            - function(**values | {name: values[name] - step})
        ) / 2e-6

    return {name: np.array([slope(name, at) for at in range(np.size(each))]) for name, each in values.items()}


CASES = {
    "finite": (HAMILTON, hamilton, {"p": 0.6, "q": 0.8, "mu": np.array([-0.5, 1]), "s": 0.1}),
    "Gaussian": (LEVEL, level, {"a": -0.3, "s": 1.1, "r": 0.7}),
}


def loaded(kernel, target, folder):
    pytest.importorskip(target)
    if target == "jax":
        pytest.importorskip("jax").config.update("jax_enable_x64", True)
    module = runpy.run_path(str(kernel.export(target, folder, name="m")[0]))
    module["self_test"]()
    return module


SLOW = [pytest.param(each, marks=pytest.mark.slow) for each in ("jax", "torch")]


@pytest.mark.parametrize("target", ["numpy", *SLOW])
@pytest.mark.parametrize("case", CASES)
def test_the_gradient_equals_differences(case, target, tmp_path):
    network, reference, values = CASES[case]
    loglik, found = loaded(network.compile(["Y"]), target, tmp_path)["gradient"]({"Y": Y}, values)
    assert float(loglik) == pytest.approx(reference(**values)[0], rel=1e-12)
    for name, expected in differences(lambda **x: reference(**x)[0], values).items():
        assert np.ravel(found[name]) == pytest.approx(expected, abs=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "options"), [("finite", {}), ("Gaussian", {}), ("Gaussian", {"dtype": "float32"})]
)
def test_the_gradient_in_c_equals_differences(case, options, tmp_path):
    network, reference, values = CASES[case]
    network.with_parameters(values).compile(["Y"]).export(
        "c", tmp_path, name="m", functions="gradient", **options
    )
    members = [f"g.{name}" + f"[{at}]" * np.ndim(x) for name, x in values.items() for at in range(np.size(x))]
    real = "float" if options else "double"
    main = f"""m_model m; m_parameters g; {real} y[] = {{{c_list(Y)}}}, work[M_GRADIENT_WORK(4) + 1];
    m_prepare(&m, &m_defaults); show(m_gradient(&m, 4, y, &g, work));
    {" ".join(f"show({x});" for x in members)}"""
    slopes = np.concatenate([*differences(lambda **x: reference(**x)[0], values).values()])
    assert run_c(tmp_path, "m", main) == pytest.approx(
        [reference(**values)[0], *slopes], abs=1e-4 if options else 1e-7
    )


@pytest.mark.slow
def test_autograd_reaches_the_parameters_and_the_data_through_every_function(tmp_path):
    torch, (network, reference, values) = pytest.importorskip("torch"), CASES["finite"]
    module = loaded(network.compile(["Y"]), "torch", tmp_path)
    for function, part in (("loglik", lambda x: x[0]), ("smooth", lambda x: x[1][2, 0])):
        tensors = {
            name: torch.tensor(x, dtype=torch.float64, requires_grad=True) for name, x in values.items()
        }
        found = module[function]({"Y": torch.tensor(Y)}, tensors)
        (found if function == "loglik" else found[1]["S"][2, 0]).backward()
        for name, expected in differences(lambda part=part, **x: part(reference(**x)), values).items():
            assert tensors[name].grad.ravel().tolist() == pytest.approx(expected, abs=1e-7)
    module, y = (
        loaded(LEVEL.compile(["Y"]), "torch", tmp_path),
        torch.tensor([0.5, -1, 2], dtype=torch.float64),
    )
    a = torch.tensor(0.4, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(
        lambda y, a: module["loglik"]({"Y": y}, {"a": a}), (y.requires_grad_(), a)
    )
    assert torch.autograd.gradcheck(lambda y, a: module["smooth"]({"Y": y}, {"a": a})[1]["X.mean"], (y, a))


def test_the_library_takes_supplied_log_likelihoods():
    (loglik, posterior), data = paths(START, TRANSITION, LOGS), {"S": sc.LogLikelihoods(LOGS)}
    assert CHAIN.loglik(data) == pytest.approx(loglik)
    assert CHAIN.smooth(data)["S"].probabilities == pytest.approx(posterior)
    assert CHAIN.predict(data)["S"].probabilities[0] == pytest.approx(posterior[-1] @ TRANSITION)
    assert CHAIN.viterbi(data)["S"].tolist() == [0, 1, 1, 1]
    stream = CHAIN.compile(likelihoods=["S"]).stream()
    assert [stream.update({"S": sc.LogLikelihoods(row)}) for row in LOGS][-1][
        "S"
    ].probabilities == pytest.approx(posterior[-1])
    with pytest.warns(sc.ModelWarning, match="No data reaches"):
        assert CHAIN.fit(data, restarts=0).loglik > loglik
    both = HAMILTON.gradient({"Y": Y, "S": sc.LogLikelihoods(np.zeros((4, 2)))})
    assert both["p"] == pytest.approx(HAMILTON.gradient({"Y": Y})["p"])


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda: CHAIN.loglik({"S": sc.LogLikelihoods(LOGS[:, :2])}), r"shape \(steps, 3\)"),
        (lambda: CHAIN.loglik({"S": sc.LogLikelihoods([[0, 0, 0], [0, np.nan, 0]])}), "row 2.*is nan"),
        (lambda: CHAIN.filter({"S": sc.LogLikelihoods([[-np.inf, -np.inf, 0]])}), "row 1.*impossible given"),
        (lambda: CHAIN.loglik({"S": sc.LogLikelihoods([LOGS, LOGS[:2]])}), "join their rows"),
        (lambda: LEVEL.loglik({"X": sc.LogLikelihoods(LOGS)}), "for a finite node"),
        (lambda: CHAIN.loglik({"S": sc.LogLikelihoods(LOGS)}, particles=10), "need the exact recursion"),
        (lambda: CHAIN.compile().stream().update({"S": sc.LogLikelihoods(LOGS[0])}), "likelihoods="),
    ],
)
def test_wrong_log_likelihoods_are_refused(ask, message):
    with pytest.raises(sc.Error, match=message):
        ask()


@pytest.mark.parametrize("target", ["numpy", *SLOW, pytest.param("c", marks=pytest.mark.slow)])
def test_every_export_takes_supplied_log_likelihoods(target, tmp_path):
    kernel, (loglik, posterior) = CHAIN.compile(likelihoods=["S"]), paths(START, TRANSITION, LOGS)
    expected = np.where(np.isnan(LOGS), 0, posterior)
    if target == "c":
        kernel.export("c", tmp_path, name="m")
        main = f"""m_model m; m_parameters g; double x[] = {{{c_list(LOGS).replace("inf", "INFINITY")}}};
        double in[12], work[M_GRADIENT_WORK(4) + 1]; m_prepare(&m, &m_defaults);
        show(m_gradient(&m, 4, x, &g, in, work)); for (int i = 0; i < 12; i++) show(in[i]);"""
        assert run_c(tmp_path, "m", main) == pytest.approx([loglik, *expected.flat])
        return
    module = loaded(kernel, target, tmp_path)
    value, found = module["gradient"]({"S": sc.LogLikelihoods(LOGS) if target != "jax" else LOGS})
    assert float(value) == pytest.approx(loglik) and np.asarray(found["S"]) == pytest.approx(expected)
    assert np.isfinite(np.asarray(found["S.cpd"])).all()
    if target == "jax":
        slopes = pytest.importorskip("jax").grad(lambda x: module["loglik"]({"S": x}))(LOGS)
        assert np.asarray(slopes) == pytest.approx(expected)
    if target == "torch":
        logs = pytest.importorskip("torch").tensor(LOGS).float().requires_grad_()
        module["loglik"]({"S": logs}).backward()
        assert logs.grad.numpy() == pytest.approx(expected, abs=1e-6)
        module["smooth"]({"S": logs})[1]["S"][0, 0].backward()
        assert logs.grad.isfinite().all()
