"""Proved coefficients, exact divergences and compiled kernels for hybrid and dynamic Bayesian networks."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from symbcpd.errors import (
    ArgumentError,
    CollapseError,
    CollapseWarning,
    DataError,
    DataWarning,
    Error,
    FormulaError,
    LimitError,
    ModelError,
    ModelWarning,
)
from symbcpd.garbage import importing

if TYPE_CHECKING:
    from symbcpd.api.certificates import verify
    from symbcpd.api.claim_files import Proofs, prove_file
    from symbcpd.api.comparison import DivergenceReport, compare
    from symbcpd.api.divergence import (
        Divergence,
        as_text,
        cross_entropy,
        entropy,
        hellinger,
        jensen_shannon,
        kl,
        renyi,
        total_variation,
    )
    from symbcpd.api.evaluation import Evaluation, Normaliser, evaluate, normalise
    from symbcpd.api.fit import Fit
    from symbcpd.api.kernel import Kernel, LogLikelihoods
    from symbcpd.api.lambdify import CompiledFunction, lambdify
    from symbcpd.api.learn import Learned, learn
    from symbcpd.api.model import Model, examples, load
    from symbcpd.api.node import ModelNode
    from symbcpd.api.plates.fit import PlateFit
    from symbcpd.api.plates.model import PlateModel
    from symbcpd.api.plates.results import MemberMarginal, MemberMoments, PlateBeliefs
    from symbcpd.api.proofs import ModelProof, Proof, load_proof, prove
    from symbcpd.api.query import Beliefs, Explained
    from symbcpd.api.report import Report
    from symbcpd.api.results import GaussianMixture, Gradient, Marginal, Moments, Path, Paths, Posterior
    from symbcpd.api.showcase import plot_example
    from symbcpd.api.stream import Stream
    from symbcpd.api.ucpd import UnifiedDensity, unify
    from symbcpd.api.unified import PosteriorBound, PosteriorError, UnifiedNetwork

# Loaded on first use, because importing SymPy takes longer than `--help` should.
_HOMES = {
    "certificates": ("verify",),
    "claim_files": ("Proofs", "prove_file"),
    "comparison": ("DivergenceReport", "compare"),
    "divergence": (
        "Divergence",
        "as_text",
        "cross_entropy",
        "entropy",
        "hellinger",
        "jensen_shannon",
        "kl",
        "renyi",
        "total_variation",
    ),
    "evaluation": ("Evaluation", "Normaliser", "evaluate", "normalise"),
    "fit": ("Fit",),
    "kernel": ("Kernel", "LogLikelihoods"),
    "lambdify": ("CompiledFunction", "lambdify"),
    "learn": ("Learned", "learn"),
    "model": ("Model", "examples", "load"),
    "node": ("ModelNode",),
    "proofs": ("ModelProof", "Proof", "load_proof", "prove"),
    "plates.fit": ("PlateFit",),
    "plates.model": ("PlateModel",),
    "plates.results": ("MemberMarginal", "MemberMoments", "PlateBeliefs"),
    "query": ("Beliefs", "Explained"),
    "report": ("Report",),
    "results": ("GaussianMixture", "Gradient", "Marginal", "Moments", "Path", "Paths", "Posterior"),
    "showcase": ("plot_example",),
    "stream": ("Stream",),
    "ucpd": ("UnifiedDensity", "unify"),
    "unified": ("PosteriorBound", "PosteriorError", "UnifiedNetwork"),
}

__all__ = [
    "ArgumentError",
    "Beliefs",
    "CollapseError",
    "CollapseWarning",
    "CompiledFunction",
    "DataError",
    "DataWarning",
    "Divergence",
    "DivergenceReport",
    "Error",
    "Evaluation",
    "Explained",
    "Fit",
    "FormulaError",
    "GaussianMixture",
    "Gradient",
    "Kernel",
    "Learned",
    "LimitError",
    "LogLikelihoods",
    "Marginal",
    "MemberMarginal",
    "MemberMoments",
    "Model",
    "ModelError",
    "ModelNode",
    "ModelProof",
    "ModelWarning",
    "Moments",
    "Normaliser",
    "Path",
    "Paths",
    "PlateBeliefs",
    "PlateFit",
    "PlateModel",
    "Posterior",
    "PosteriorBound",
    "PosteriorError",
    "Proof",
    "Proofs",
    "Report",
    "Stream",
    "UnifiedDensity",
    "UnifiedNetwork",
    "as_text",
    "compare",
    "cross_entropy",
    "entropy",
    "evaluate",
    "examples",
    "hellinger",
    "jensen_shannon",
    "kl",
    "lambdify",
    "learn",
    "load",
    "load_proof",
    "normalise",
    "plot_example",
    "prove",
    "prove_file",
    "renyi",
    "total_variation",
    "unify",
    "verify",
]


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            with importing():
                return globals().setdefault(name, getattr(import_module(f"symbcpd.api.{module}"), name))
    raise AttributeError(f"module 'symbcpd' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
