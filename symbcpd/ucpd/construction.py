"""The one construction behind all eight kinds of node.

Each combination of states of a node's finite variables gets a Gaussian bump, centred on those states and
multiplied by that combination's probability or density:

    UCPD(z) = sum over states s of  factor * CPD(s) * product over axes k of  N(z_k; s_k, width_k)

The factor is solved for from the scale's condition, and proved to meet it.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cmp_to_key, lru_cache
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import sympy as sp

from symbcpd.caching import cached_property
from symbcpd.divergence.gaussian.algebra import determinant_of
from symbcpd.divergence.signs import known_sign
from symbcpd.errors import DataError, ModelError, located
from symbcpd.network.constraints import checked
from symbcpd.network.cpds import Cpd, Positions, TableCpd
from symbcpd.network.distributions.base import Categorical, Distribution, FamilyMember
from symbcpd.network.graph import Network, Node
from symbcpd.network.language import symbols_in
from symbcpd.network.layout import plain
from symbcpd.network.probes import spelled
from symbcpd.network.variables import Variable
from symbcpd.symbolic.balls import narrowest, sign
from symbcpd.symbolic.numbers import build, substitute, symbolic
from symbcpd.symbolic.reader import FormulaReader, suggestion
from symbcpd.symbolic.values import scalar
from symbcpd.symbolic.writing import unused_name, write

if TYPE_CHECKING:
    from symbcpd.proof import ProofRecord

DEFAULT_LEAK = 1e-30
SCALES = ("peak", "mass")
Widths = tuple[sp.Expr, ...]


@dataclass(frozen=True, eq=False)
class Ucpd:
    """A node's unified density. `factor` was solved for if `derived`, and else given by the user."""

    network: Network
    node: Node
    cpd: Cpd
    widths: Widths
    scale: str
    factor: sp.Expr
    derived: bool

    @property
    def axes(self) -> tuple[Variable, ...]:
        """The variables that get bumps, one for each of `widths`: finite parents, then a finite node."""
        return axes_of(self.cpd)

    @property
    def integrated(self) -> bool:
        """Whether `factor` is set by a bump's mass, and not its peak: scale "mass", for a finite node."""
        return self.scale == "mass" and bool(self.node.states)

    @cached_property
    def height(self) -> sp.Expr:
        """A bump at its centre, over the CPD's value there: 1 with the derived factor and scale "peak"."""
        return self.factor / solve_factor(self.widths, integrated=False)

    @property
    def general_factor(self) -> sp.Expr:
        """The derived factor, with a symbol for each width."""
        return solve_factor(general(self.widths), self.integrated)

    @cached_property
    def proof(self) -> "ProofRecord":
        if self.derived:
            return prove_factor(self.general_factor, general(self.widths), self.integrated)
        return prove_factor(self.factor, self.widths, self.integrated)

    def with_width(self, width: Any) -> "Ucpd":
        """The same CPD's UCPD at another width, with the derived factor and scale "peak"."""
        return unify(self.network, self.node.name, width, cpd=self.cpd)

    def terms(self) -> Iterator[tuple[Positions, sp.Expr]]:
        """Each bump's states, and the probability or density that it is multiplied by."""
        for positions in self.cpd.positions():
            row = self.cpd.row(positions)
            if isinstance(row, Categorical):
                yield from (((*positions, at), each) for at, each in enumerate(row.probabilities))
            else:
                yield positions, row.density(self.node.value)

    @cached_property
    def coefficients(self) -> tuple[sp.Expr, ...]:
        """The constant in front of each bump, in the order of `terms`."""
        if not self.node.states:
            self.cpd.check_size()
            return (self.factor,) * math.prod(self.cpd.shape)
        scaled = cache(self.factor.__mul__)
        return tuple(scaled(probability) for _, probability in self.terms())

    @cached_property
    def expr(self) -> sp.Expr:
        """The whole UCPD as one formula; for a large table of numbers, `indexed_sum`."""
        if isinstance(self.cpd, TableCpd) and self.cpd.indexed:
            return self.indexed_sum
        shapes = [_shapes(axis, width) for axis, width in zip(self.axes, self.widths, strict=True)]
        terms = []
        for states, value in self.terms():
            if (weight := self.height * value) != 0:
                own = [shape[at] for shape, at in zip(shapes, states, strict=True)]
                terms.append(_unmerged(sp.Mul, [*sp.Mul.make_args(weight), *own]))
        return _unmerged(sp.Add, terms)

    @property
    def indexed_sum(self) -> sp.Expr:
        """`expr` in short: a sum over an indexed symbol that stands for the CPD's entries."""
        return self.sum_of(self.factor, bump, [f"i({axis.label})" for axis in self.axes])

    def sum_of(self, factor: sp.Expr, shape: Callable[..., sp.Expr], names: Sequence[str]) -> sp.Expr:
        """`indexed_sum`, with this `factor`, with `shape` in place of `bump`, and these index names."""
        indices = [sp.Symbol(name, integer=True) for name in names]
        parts, limits = [factor, self.cpd.symbol[tuple(indices)]], []
        for axis, width, index in zip(self.axes, self.widths, indices, strict=True):
            states = sp.IndexedBase(sp.Symbol(f"states({axis.label})"))
            parts.append(shape(axis.symbol, index if axis.position == axis.symbol else states[index], width))
            limits.append((index, 0, len(axis.coordinates) - 1))
        return sp.Sum(sp.Mul(*parts), *limits)

    @cached_property
    def alpha(self) -> sp.Expr | tuple[sp.Expr, ...] | None:
        """α in c = α √|Σ| p, or for a Gaussian child in c = α √|Σ|, with the child's covariance in Σ."""
        if not self.axes:
            return None
        common = self.factor / sp.Mul(*self.widths)
        if self.node.states:
            return common
        spreads = [_gaussian_spread(self.cpd.row(positions)) for positions in self.cpd.positions()]
        if any(spread is None or substitute(spread, self.network.values) == 0 for spread in spreads):
            return None
        return common / spreads[0] if len(set(spreads)) == 1 else tuple(common / spread for spread in spreads)

    def locate(self, given: Mapping[Any, Any] | None) -> tuple[Positions, dict[sp.Basic, sp.Basic]]:
        """From a value for each parent: the finite parents' row, and the others' values as a substitution."""
        given = self._by_label(given, self.cpd.parents)
        return tuple(parent.index(given[parent.label]) for parent in self.cpd.finite), self.point(given)

    def point(self, given: Mapping[Any, Any] | None) -> dict[sp.Basic, sp.Basic]:
        """The values of the continuous and count parents, as a substitution."""
        given = self._by_label(given, self.cpd.numeric)
        point: dict[sp.Basic, sp.Basic] = {}
        for parent in self.cpd.numeric:
            with located(f"the value of {parent.label!r}"):
                value = plain(given[parent.label])
                elements = value if parent.size and isinstance(value, list) else [value]
                are_numbers = not any(isinstance(each, list | dict | bool) for each in elements)
                if len(elements) != len(parent.symbols) or not are_numbers:
                    wanted = f"{parent.size} numbers" if parent.size else "one number"
                    raise DataError(f"it is {value!s:.80}. Give {wanted}.")
                point |= dict(zip(parent.symbols, map(_constant, elements), strict=True))
        return point

    def _by_label(self, given: Mapping[Any, Any] | None, wanted: tuple[Variable, ...]) -> dict[str, Any]:
        labels = [parent.label for parent in self.cpd.parents]
        if not isinstance(given, Mapping | None):
            raise DataError(f"`given` is {given!r:.80}. Give a mapping from each parent's name to its value.")
        found = {str(name): value for name, value in (given or {}).items()}
        if unknown := [name for name in found if name not in labels]:
            raise DataError(
                f"{unknown[0]!r} is not a parent of {self.node.name!r}.{suggestion(unknown[0], labels)} "
                f"Give a value for {', '.join(labels) or 'nothing'}."
            )
        if lacking := [parent.label for parent in wanted if parent.label not in found]:
            raise DataError(f"the parent {lacking[0]!r} has no value. Add it to `given`.")
        return found

    def row(self, positions: Positions, point: Mapping[sp.Basic, sp.Basic]) -> Distribution:
        """One row's distribution with the parameters' values and `point` put in, checked there."""
        found = self.cpd.row(positions).substitute(self.network.values)
        if not point:
            return found
        with located(lambda: self.cpd.place(positions)), located(lambda: spelled(point)):
            return checked(found.substitute(point))


def unify(
    network: Network,
    name: str,
    width: Any = None,
    scale: str = "peak",
    coefficient: Any = None,
    cpd: Cpd | None = None,
) -> Ucpd:
    """The UCPD of one node, or of `cpd`, its start. `width` is one for all axes, or a mapping by axis."""
    node = network.node(name)
    with located(network.source), located(f"node {name!r}"):
        if (cpd := cpd or node.written) is None:
            raise ModelError("an input has no CPD, and so no UCPD. Choose another node.")
        if scale not in SCALES:
            raise ModelError(f'the scale {scale!r:.40} is unknown. Use "peak" or "mass".')
        widths = _widths(network, cpd, width)
        if coefficient is None:
            factor = solve_factor(widths, integrated=scale == "mass" and bool(node.states))
        else:
            with located("coefficient"):
                factor = _other_factor(network, cpd, widths, coefficient)
        return Ucpd(network, node, cpd, widths, scale, factor, derived=coefficient is None)


def smallest_gap(axes: tuple[Variable, ...]) -> sp.Rational:
    """The least distance between two states of one variable; 1 if none has two."""
    return min((b - a for axis in axes for a, b in pairwise(sorted(axis.coordinates))), default=sp.S.One)


def default_width(axes: tuple[Variable, ...]) -> sp.Rational:
    """The smallest gap between states over the least whole n that keeps the leak under `DEFAULT_LEAK`.

    On one axis the other bumps add at most 2 (q + q^4 + q^9 + ...) < 2.001 q, with q = exp(-n^2/2).
    """
    return smallest_gap(axes) / math.ceil(math.sqrt(2 * math.log(2.001 * len(axes) / DEFAULT_LEAK)))


def axes_of(cpd: Cpd) -> tuple[Variable, ...]:
    return (*cpd.finite, cpd.variable) if cpd.variable.states else cpd.finite


def _shapes(axis: Variable, width: sp.Expr) -> list[sp.Expr]:
    """The bump at each state, of height 1: its constant joins the factor, where it cancels."""
    centre = sp.Dummy(real=True)
    (exponent,) = (bump(axis.symbol, centre, width) / bump(centre, centre, width)).args
    return [sp.exp(exponent.xreplace({centre: at}), evaluate=False) for at in axis.coordinates]


def _unmerged(operation: type[sp.Add | sp.Mul], parts: list[sp.Expr]) -> sp.Expr:
    """The sum or product of parts that have no like terms, in SymPy's order.

    Skipping SymPy's search for like terms halves the time to build the formula of a table of 512 entries.
    """
    ordered = sorted(parts, key=cmp_to_key(sp.Basic.compare))
    return operation(*(part for part in ordered if part != operation.identity), evaluate=False)


def _widths(network: Network, cpd: Cpd, given: Any) -> Widths:
    axes = axes_of(cpd)
    labels = [axis.label for axis in axes]
    with located("width"):
        if not isinstance(given, Mapping):
            common = None if given is None else _positive(network, cpd, given, {})
            return (default_width(axes) if common is None else common,) * len(axes) if axes else ()
        if set(given) != set(labels):
            raise ModelError(f"its keys are {list(given)}. Give one for each of {labels}.")
        return tuple(_positive(network, cpd, given[label], {}) for label in labels)


def _other_factor(network: Network, cpd: Cpd, widths: Widths, given: Any) -> sp.Expr:
    names = {"width": widths[0]} if len(set(widths)) == 1 else {}
    known = {symbol.name: symbol for width in widths for symbol in width.atoms(sp.Symbol)} | names
    factor = _positive(network, cpd, given, known)
    if unknown := {symbol.name for symbol in factor.atoms(sp.Symbol)} - set(known) - set(network.parameters):
        raise ModelError(
            f"the name {min(unknown)!r} is unknown. Write it in {', '.join(known) or 'numbers'}."
        )
    return factor


def _positive(network: Network, cpd: Cpd, given: Any, names: dict[str, Any]) -> sp.Expr:
    """A number, text or SymPy as an expression that can be positive. The caller's own symbols are kept."""
    scope = {symbol.name: symbol for symbol in symbols_in(given)} if isinstance(given, sp.Basic) else {}
    for parameter in network.parameters.values():
        scope |= parameter.in_formulas()
    value = _formula(plain(given), FormulaReader(scope | names))
    variables = {symbol.name for variable in (cpd.variable, *cpd.parents) for symbol in variable.symbols}
    if clash := variables & {symbol.name for symbol in value.atoms(sp.Symbol)}:
        raise ModelError(f"{min(clash)!r} is one of the UCPD's variables. Use another name.")
    number = substitute(value, network.values)
    is_positive = sign(number) == 1 and number is not sp.oo
    if known_sign(number) == -1 or (number.is_number and not is_positive):
        raise ModelError(f"it is {number}. Make it a positive number.")
    return value


def _formula(written: Any, reader: FormulaReader) -> sp.Expr:
    return scalar(reader.read(written)) if isinstance(written, str) else symbolic(written)


def _constant(written: Any) -> sp.Expr:
    value = _formula(written, FormulaReader(closed=True))
    if not (value.is_real if value.free_symbols else narrowest(value).is_finite()):
        raise DataError(f"{value} is not a finite real number. Give one.")
    return value


def _gaussian_spread(row: Distribution) -> sp.Expr | None:
    """The square root of the determinant of a Gaussian's covariance."""
    if row.family == "Normal":
        return sp.Mul(*row.spreads)
    if row.family != "MultivariateNormal":
        return None
    covariance = sp.ImmutableMatrix(row.variance)
    if covariance.free_symbols:
        return sp.sqrt(sp.Determinant(covariance))
    return build(sp.Pow, determinant_of(covariance), sp.S.Half)


@lru_cache(maxsize=4096)
def bump(x: sp.Expr, centre: sp.Expr, width: sp.Expr) -> sp.Expr:
    """One axis of a bump: the normal density."""
    return FamilyMember("Normal", (centre, width)).density(x)


def general(widths: Widths) -> Widths:
    """A positive symbol for each distinct width, so that one proof covers all their values."""
    distinct = list(dict.fromkeys(widths))
    names = ["w"] if len(distinct) == 1 else [f"w{count + 1}" for count in range(len(distinct))]
    return tuple(sp.Symbol(names[distinct.index(width)], positive=True) for width in widths)


@lru_cache(maxsize=256)
def solve_factor(widths: Widths, integrated: bool) -> sp.Expr:
    """The factor at which a lone bump is p at its centre or, if `integrated`, has mass p on its last axis.

    >>> w = sp.Symbol("w", positive=True)
    >>> solve_factor((w, w, w), integrated=False)
    2*sqrt(2)*pi**(3/2)*w**3
    """
    if (symbols := general(widths)) != widths:
        return substitute(solve_factor(symbols, integrated), dict(zip(symbols, widths, strict=True)))
    c, x, s = sp.symbols("c x s", real=True)
    sizes = [bump(s, s, width) for width in widths]
    if integrated:
        from symbcpd.proof import normalise

        sizes[-1] = 1 / normalise(bump(x, s, widths[-1]), x).coefficient
    return sp.solve_linear(c * sp.Mul(*sizes), 1, symbols=[c])[1]


@lru_cache(maxsize=256)
def prove_factor(factor: sp.Expr, widths: Widths, integrated: bool) -> "ProofRecord":
    """A proof or refutation that `factor` meets `solve_factor`'s condition, for all p and all states."""
    from symbcpd.proof import prove

    taken = {str(symbol) for part in (factor, *widths) for symbol in part.free_symbols}
    p, x = unused_name("p", taken), unused_name("x", taken)
    centres = [unused_name(f"s{axis + 1}" if len(widths) > 1 else "s", taken) for axis in range(len(widths))]
    # A dummy keeps SymPy from cancelling s - s before the checker sees it, and fixes the order of the two.
    points = {sp.Dummy(name): name for name in ([*centres[:-1], x] if integrated else centres)}
    bumps = map(bump, points, (sp.Symbol(centre, real=True) for centre in centres), widths)
    term = "*".join([f"({write(factor)})", p, *(f"({write(part, points)})" for part in bumps)])
    claim = f"Integral({term}, ({x}, -oo, oo)) == {p}" if integrated else f"{term} == {p}"
    return prove(claim, [f"{write(width)} > 0" for width in dict.fromkeys(widths) if width.free_symbols])
