"""Distributions in the model language: read from text, and written as text from SymPy's objects."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
import sympy as sp

from symbcpd.errors import FormulaError, ModelError
from symbcpd.network.distributions import base
from symbcpd.network.distributions.base import BOUND, Categorical, Density, Distribution, FamilyMember, Mass
from symbcpd.network.distributions.families import FAMILIES
from symbcpd.network.distributions.gaussians import DiagonalNormal
from symbcpd.network.distributions.mixtures import Mixture
from symbcpd.network.distributions.vectors import VECTOR_FAMILIES, Composition
from symbcpd.symbolic.numbers import substitute
from symbcpd.symbolic.parser import SyntaxTree
from symbcpd.symbolic.reader import FUNCTIONS, SYNONYMS, FormulaReader, by_position, suggestion
from symbcpd.symbolic.values import describe, quantity, scalar, shape_of
from symbcpd.symbolic.writing import name_of, write

_SIGNATURES = {
    **{name: tuple(dict(family.signature)) for name, family in VECTOR_FAMILIES.items()},
    "Categorical": ("p",),
    "Softmax": ("logits",),
    "Mixture": ("weights", "components"),
    "Density": ("formula", "x", "lo", "hi"),
    "Mass": ("formula", "k", "lo", "hi"),
    "Normalised": ("formula", "x", "lo", "hi"),
    "Truncated": ("P", "lo", "hi"),
}
_DEFAULTS = dict.fromkeys(("Density", "Normalised", "Truncated"), (-sp.oo, sp.oo)) | {"Mass": (0, sp.oo)}
NAMES = (*FAMILIES, *_SIGNATURES)
"""Every distribution that a formula may call."""

# What other libraries call them, where the nearest name is not the right one.
_ELSEWHERE = {
    "Normal": "gaussian gauss n",
    "StudentT": "t tdist",
    "InverseGamma": "invgamma gammainverse",
    "InverseGaussian": "wald invgauss gaussianinverse",
    "ChiSquared": "chi2 chisq",
    "NegativeBinomial": "nbinom negbin negbinomial nb",
    "Hypergeometric": "hypergeom",
    "Geometric": "geom",
    "Laplace": "doubleexponential",
    "MultivariateNormal": "mvn mvnormal multivariategaussian",
    "Dirichlet": "multivariatebeta",
    "Truncated": "truncnorm truncatednormal",
    "Mass": "pmf",
    "Density": "pdf",
}
_SYMPY_NAMES = {
    "GammaInverse": "InverseGamma",
    "GaussianInverse": "InverseGaussian",
    "MultivariateBeta": "Dirichlet",
}

# SymPy 1.14 declares these on (0, oo).
_TRUE_SUPPORTS = {"Kumaraswamy": lambda law: (sp.S.Zero, sp.S.One), "Davis": lambda law: (law.mu, sp.oo)}


class DistributionReader(FormulaReader):
    """A reader whose formulas may be distributions. `size`, if set, widens a scalar Normal to a vector."""

    size: int | None = None

    def functions(self) -> Iterable[str]:
        return (*super().functions(), *NAMES)

    def _call(self, tree: SyntaxTree) -> Any:
        if (name := tree.text) not in NAMES:
            if name not in self.names and SYNONYMS.get(name, name) not in super().functions():
                self._refuse_unknown(name)
            return super()._call(tree)
        if name == "Normalised" and len(tree.parts) == 1 and tree.parts[0].text in ("Density", "Mass"):
            return _normalised(self.value(tree.parts[0]))
        parts = arguments_of(tree)
        if name in ("Density", "Mass", "Normalised"):
            formula, (x,) = self.bound(parts[1:2], parts[0])
            lo, hi = map(scalar, map(self._argument, parts[2:]))
            plain = density_of(scalar(formula), x, lo, hi)
            return (
                Mass(name, plain.args)
                if name == "Mass"
                else plain
                if name == "Density"
                else _normalised(plain)
            )
        args = list(map(self._argument, parts))
        if name == "Truncated":
            return _truncated(args[0], *map(scalar, args[1:]))
        if name == "Mixture":
            return _mixture(_vector(args[0], "Mixture's weights"), args[1])
        if name in ("Categorical", "Softmax"):
            row = _vector(args[0], f"{name}'s argument")
            return Categorical.of(row) if name == "Categorical" else base.Softmax(name, (row,))
        if name in VECTOR_FAMILIES:
            return _vector_member(name, args)
        args = list(map(quantity, args))
        if name == "Normal" and (self.size or any(isinstance(part, np.ndarray) for part in args)):
            return _diagonal(args, self.size)
        return FamilyMember(name, tuple(map(scalar, args)))

    def _argument(self, part: SyntaxTree | sp.Expr) -> Any:
        return self.value(part) if isinstance(part, SyntaxTree) else part

    def _refuse_unknown(self, name: str) -> None:
        """Raise an error if the name of an unknown call seems to be meant for a distribution."""
        spelling = name.casefold().replace("_", "")
        meant = [ours for ours, others in _ELSEWHERE.items() if spelling in others.split()]
        hint = f" Did you mean {meant[0]!r}?" if meant else suggestion(name, self.functions())
        if meant or (name[0].isupper() and len(name) > 1):
            raise FormulaError(
                f"{name!r} is not a distribution or a function of the model language.{hint} "
                "Write any other distribution as Density(formula, x, lo, hi), or as Mass(formula, k, lo, hi)."
            )


def signature_of(name: str) -> tuple[str, ...]:
    """The names of a distribution's arguments."""
    return _SIGNATURES.get(name) or tuple(symbol.name for symbol in FAMILIES[name].parameters)


def arguments_of(call: SyntaxTree) -> list[Any]:
    """A distribution's arguments in order: the tree of each that is given, and the value of each default."""
    name, wanted, entry = call.text, signature_of(call.text), FAMILIES.get(call.text)
    usage = ", ".join(f"{each}=…" if entry and entry.needs_names else each for each in wanted)
    if entry and entry.needs_names and any(part.kind != "keyword" for part in call.parts):
        raise FormulaError(f"libraries disagree on the order of {name}'s arguments. Write {name}({usage}).")
    defaults = dict(
        zip(wanted[::-1], (entry.defaults if entry else _DEFAULTS.get(name, ()))[::-1], strict=False)
    )
    given = dict(zip(wanted, by_position(call, wanted), strict=True))
    if lacking := [each for each in wanted if given[each] is None and each not in defaults]:
        raise FormulaError(f"{name} is not given {' and '.join(lacking)}. Write {name}({usage}).")
    return [sp.S(defaults[each]) if part is None else part for each, part in given.items()]


def density_of(formula: sp.Expr, x: sp.Symbol, lo: sp.Expr = -sp.oo, hi: sp.Expr = sp.oo) -> Density:
    return Density("Density", (substitute(formula, {x: BOUND}), BOUND, lo, hi))


def _normalised(plain: Density) -> Distribution:
    from symbcpd.network.distributions.normalised import normalised

    return normalised(plain)


def _truncated(whole: Any, lo: sp.Expr, hi: sp.Expr) -> Distribution:
    from symbcpd.network.distributions.truncated import truncated

    if not isinstance(whole, Distribution):
        raise FormulaError("Truncated takes a distribution first. Write Truncated(Normal(0, 1), lo, hi).")
    return truncated(whole, lo, hi)


def _vector(value: Any, role: str) -> tuple[sp.Expr, ...]:
    found = quantity(value)
    if len(shape_of(found)) != 1:
        raise FormulaError(f"{role} must be a vector, not {describe(found)}. Give a list in [ and ].")
    return tuple(found)


def _vector_member(name: str, args: list[Any]) -> Distribution:
    family = VECTOR_FAMILIES[name]
    given = [
        (f"{name}'s {role}", axes, value) for (role, axes), value in zip(family.signature, args, strict=True)
    ]
    first, size = next((role, len(_vector(value, role))) for role, axes, value in given if axes == 1)
    if size < 2 and issubclass(family, Composition):
        raise FormulaError(f"{first} has one element, which leaves nothing to chance. Give it at least 2.")

    def argument(role: str, axes: int, value: Any) -> Any:
        if axes < 2:
            return _vector(value, role) if axes else scalar(value)
        if shape_of(matrix := quantity(value)) != (size, size):
            found = f"{first} has {size} elements, but {role} is {describe(matrix)}"
            raise FormulaError(f"{found}. Give a {size} by {size} matrix.")
        return tuple(map(tuple, matrix))

    return family(name, tuple(argument(*each) for each in given))


def _diagonal(args: list[Any], size: int | None) -> DiagonalNormal:
    shapes = {shape_of(part) for part in args} - {()} or {(size or 1,)}
    if len(shapes) > 1 or len(shape := shapes.pop()) > 1:
        raise FormulaError(
            f"Normal is given {' and '.join(map(describe, args))}. "
            "Give vectors of one length, or use MultivariateNormal for a covariance matrix."
        )
    vectors = (tuple(part) if shape_of(part) else (part,) * shape[0] for part in args)
    return DiagonalNormal("Normal", tuple(vectors))


def _mixture(weights: tuple[sp.Expr, ...], components: Any) -> Distribution:
    if shape_of(components) != (len(weights),) or not all(isinstance(c, Distribution) for c in components):
        raise FormulaError(f"Mixture has {len(weights)} weights. Give it a list of as many distributions.")
    forms = {(part.kind, part.size, len(getattr(part, "probabilities", ()))) for part in components}
    if len(forms) > 1:
        raise FormulaError(
            "Mixture's components take values of different kinds or sizes. "
            "Mix counts with counts, and densities with densities of the same size."
        )
    if components[0].kind != "finite":
        return Mixture("Mixture", (weights, tuple(components)))
    columns = zip(*(part.probabilities for part in components), strict=True)
    return Categorical.of(sp.Matrix(weights).dot(column) for column in columns)


def _law(expr: sp.Basic) -> sp.Basic:
    """The distribution of a `sympy.stats` variable; any other expression is itself."""
    return getattr(getattr(expr, "pspace", None), "distribution", expr)


def _is_random(expr: sp.Basic) -> bool:
    return (type(expr).__module__ or "").startswith("sympy.stats")  # an undefined function has no module


def symbols_in(expr: sp.Basic) -> set[sp.Symbol]:
    """The free symbols of a SymPy object. Two of one name are refused: text could not tell them apart."""
    law = _law(expr)
    free = set().union(*(getattr(part, "free_symbols", ()) for part in law.args or [law]))
    symbols = law.atoms(sp.Symbol) & free - set(law.variables if isinstance(law, sp.Lambda) else ())
    for name, count in Counter(map(name_of, symbols)).items():
        if count > 1:
            raise ModelError(f"it holds two different symbols named {name}. Rename one, or use one for both.")
    return symbols


def as_text(expr: sp.Basic) -> str:
    if isinstance(expr, sp.Lambda) and len(expr.variables) == 1:
        return str(density_of(expr.expr, expr.variables[0]))
    law = _law(expr)
    if not _is_random(law):
        if any(map(_is_random, sp.preorder_traversal(expr))):
            raise ModelError("it is a formula in random variables. Give one variable, or its density.")
        return write(expr)
    name, args = type(law).__name__.removesuffix("Distribution"), law.args
    name = _SYMPY_NAMES.get(name, name)
    if name in ("Bernoulli", "Binomial") and args[-2:] == (1, 0):  # the values of a success and a failure
        args = args[:-2]
    if name == "Gumbel" and not args[2]:  # that of a maximum
        return str(FamilyMember(name, (args[1], args[0])))
    if family := VECTOR_FAMILIES.get(name):
        pairs = zip(args, dict(family.signature).values(), strict=True)
        lists = (
            x if not axes else tuple(x) if axes == 1 else tuple(map(tuple, x.tolist())) for x, axes in pairs
        )
        return str(family(name, tuple(lists)))
    if name in FAMILIES and len(args) <= len(signature_of(name)):
        return f"{name}({', '.join(map(write, args))})"
    return str(_density_from(law, name))


def _density_from(law: sp.Basic, name: str) -> Density:
    """A `sympy.stats` distribution that is not in the family table, as a `Density` or a `Mass`."""
    from sympy.stats.crv import SingleContinuousDistribution
    from sympy.stats.drv import SingleDiscreteDistribution

    is_count = isinstance(law, SingleDiscreteDistribution) and law.set in (sp.S.Naturals, sp.S.Naturals0)
    if not (is_count or (isinstance(law, SingleContinuousDistribution) and isinstance(law.set, sp.Interval))):
        raise ModelError(
            f"sympy.stats' {name} is not a distribution of the model language, nor a density on an interval. "
            "Write it with the families in the manual, as a Categorical or a Mixture, or as several nodes."
        )
    ends = _TRUE_SUPPORTS[name](law) if name in _TRUE_SUPPORTS else (law.set.inf, law.set.sup)
    formula = law.pdf(BOUND)
    parts = formula.atoms(sp.Function, sp.Sum, sp.Integral)
    calls = {type(part).__name__ for part in parts} - {"Heaviside", "KroneckerDelta"}
    if unknown := sorted(calls - (FUNCTIONS - {"Sum", "Integral"})):
        raise ModelError(
            f"the density of sympy.stats' {name} needs {unknown[0]}, which a model's formulas lack. "
            "Approximate it by a Mixture, or by a Density in other functions."
        )
    plain = density_of(formula, BOUND, *ends)
    return Mass("Mass", plain.args) if is_count else plain
