"""Every public call, with each of its arguments wrong in turn."""

import inspect
import warnings
from functools import cache, partial

import numpy as np
import pytest

import symbcpd as sc

DATA = {"Umbrella": ["yes", "no", "yes"]}
JUNK = [None, "?", b"?", -1.5, True, object(), [[1]], [None], {1: [2]}, np.zeros((2, 2)), np.array(1), len]


@cache
def subjects():
    model = sc.load("umbrella")
    kernel = model.compile(["Umbrella"], backend="numpy")
    static = model.unroll(1)
    return {
        "sc": sc,
        "Model": sc.Model,
        "model": model,
        "node": model["Rain"],
        "kernel": kernel,
        "static": static.compile(backend="numpy"),
        "finite": static,
        "stream": kernel.stream(),
        "posterior": kernel.filter(DATA),
        "ucpd": sc.unify(sc.load("paper-1"), "X"),
        "function": sc.lambdify("x", "x"),
        "proof": sc.prove("1 == 1"),
        "proofs": sc.prove(sc.load("paper-1")),
        "report": sc.load("paper-1").report(digits=5),
    }


EXPORT = {"target": "?", "folder": "out"}
CALLS = {
    "sc.load": {"source": "umbrella"},
    "sc.examples": {},
    "sc.plot_example": {"name": "umbrella"},
    "sc.kl": {"p": "Normal(0, 1)", "q": "Normal(1, 1)"},
    **{
        f"sc.{name}": {"p": "Normal(0, 1)", "q": "Normal(1, 1)"}
        for name in ("renyi", "jensen_shannon", "hellinger", "total_variation", "cross_entropy")
    },
    "finite.mutual_information": {"x": "Rain[0]", "y": "Umbrella[0]"},
    "sc.entropy": {"p": "Normal(0, 1)"},
    "sc.compare": {"distributions": [[0.5, 0.5], [1, 0]]},
    "sc.as_text": {"p": "Normal(0, 1)"},
    "sc.prove": {"claim": "1 == 1"},
    "sc.prove_file": {"path": "none.toml"},
    "sc.evaluate": {"expr": "1"},
    "sc.normalise": {"expr": "1", "x": "x", "lo": 0, "hi": 1},
    "sc.verify": {"path": "none.json"},
    "sc.load_proof": {"path": "none.json"},
    "sc.unify": {"model": sc.load("paper-1"), "node": "X"},
    "sc.lambdify": {"args": ["x"], "expr": "x"},
    "function.export": EXPORT,
    "sc.learn": {"data": DATA, "restarts": 0},
    "sc.Model": {"layout": sc.load("paper-1").to_dict()},
    "Model.from_dict": {"layout": {}},
    "model.save": {"path": "model.toml"},
    "model.with_parameters": {"stay": 0.5},
    "model.unroll": {"rows": 1},
    "model.compile": {},
    "model.recursions": {},
    "model.loglik": {"data": DATA},
    "model.fit": {"data": DATA, "iterations": 1, "restarts": 0, "backend": "numpy"},
    "model.report": {"nodes": ["?"]},
    "model.__getitem__": {"name": "Rain"},
    "node.export": EXPORT,
    **{f"kernel.{name}": {"data": DATA} for name in ("loglik", "filter", "smooth", "viterbi", "predict")},
    **{f"kernel.{name}": {"data": DATA} for name in ("pairwise", "sample_paths", "gradient")},
    "kernel.sample": {"steps": 1},
    "kernel.stream": {},
    "kernel.export": EXPORT,
    "static.query": {"nodes": ["Rain[0]"]},
    "static.explain": {},
    "stream.update": {"row": {"Umbrella": "yes"}},
    "posterior.__getitem__": {"name": "Rain"},
    "posterior.plot": {"path": "?"},
    "ucpd.kl": {"digits": 5},
    "ucpd.sweep": {"widths": [], "digits": 5},
    "ucpd.widest": {"max_kl": 0.1},
    "ucpd.error_at": {},
    "ucpd.export": EXPORT,
    "ucpd.plot": {"path": "?"},
    "proof.save": {"path": "proof.json"},
    "proofs.__getitem__": {"name": "X"},
    "report.save": {"path": "report.md"},
}
ESTIMATES = ["particles", "seed", "method", "components"]
DIVERGENCE = ["certify", "method", "seconds"]
PASSED_ON = {
    "model.fit": ["observed", "fixed", "prior", "tolerance", "seed", "particles", "executor", "threads"],
    "model.report": ["digits", "width", "scale", "given", "rows", "max_kl", "observed", "data", "executor"],
    "kernel.filter": ESTIMATES,
    "kernel.stream": ESTIMATES,
    "ucpd.kl": DIVERGENCE,
    "ucpd.sweep": [*DIVERGENCE, "executor"],
}


def escapes(call):
    try:
        with warnings.catch_warnings(action="ignore"):
            call()
    except sc.Error:
        return None
    except Exception as error:
        return f"{type(error).__name__}: {error!s:.80}"


@pytest.mark.parametrize("name", CALLS)
def test_only_our_errors_come_out(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    owner, method = name.split(".")
    function, good = getattr(subjects()[owner], method), CALLS[name]
    parameters = inspect.signature(function).parameters.values()
    names = [each.name for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    found = {
        f"{key}={junk!r:.20}": escapes(partial(function, **good | {key: junk}))
        for key in dict.fromkeys([*names, *good, *PASSED_ON.get(name, ())])
        for junk in JUNK
    }
    assert {key: error for key, error in found.items() if error} == {}
    for call in partial(function, **good, nonsense=1), partial(function, *range(9)):
        with pytest.raises(sc.Error):
            call()


def test_a_ucpd_as_a_function():
    function = subjects()["ucpd"].lambdify()
    assert not any(escapes(partial(function, junk)) for junk in [*JUNK, [[1], 2]])


def test_the_sweep_has_every_public_function():
    functions = {name for name in sc.__all__ if inspect.isfunction(getattr(sc, name))}
    assert {f"sc.{name}" for name in functions} <= CALLS.keys()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.save(None), "save: `path` is None. Give a string, or a path"),
        (lambda model: model.loglik(DATA, threads=[1]), r"`threads` is \[1\]. Give a whole number"),
        (lambda model: model.smooth(DATA, lags=2), "smooth: there is no argument 'lags'. Did you mean 'lag'"),
        (lambda model: model.fit(DATA, iteration=2), "Did you mean 'iterations'"),
        (lambda model: model.loglik(DATA, exact="no"), "`exact` is 'no'. Give True or False"),
        (lambda model: model.sample(), "missing a required argument: 'steps'"),
    ],
)
def test_the_message_names_the_argument(call, message):
    with pytest.raises(sc.ArgumentError, match=message) as raised:
        call(sc.load("umbrella"))
    assert isinstance(raised.value, TypeError)
