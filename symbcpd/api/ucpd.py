"""`unify`, and the unified conditional probability density (UCPD) that it returns."""

import os
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from typing import TYPE_CHECKING, Any

import sympy as sp

from symbcpd.api.arguments import checked
from symbcpd.api.display import Displayed, drawn
from symbcpd.api.model import Model
from symbcpd.api.proofs import Proof
from symbcpd.caching import cached_property
from symbcpd.divergence.result import DEFAULT_SECONDS, Divergence
from symbcpd.errors import ModelError, located
from symbcpd.progress import waiting
from symbcpd.report.document import Block
from symbcpd.ucpd import construction

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from symbcpd.api.lambdify import CompiledFunction

_DIGITS_SHOWN = 15


class Width(sp.Rational):
    """What `widest` returns: a SymPy number, with the parent values that it holds `over`.

    `guarantee` is "enclosed" (proved, and a little wider fails), "bounded" (proved, but wider may do), or
    "estimated" (it rests on divergences that are).
    """

    over: str
    guarantee: str

    @classmethod
    def of(cls, value: sp.Rational, over: str, guarantee: str) -> "Width":
        width = sp.Expr.__new__(cls)
        width.p, width.q, width.over, width.guarantee = value.p, value.q, over, guarantee
        return width

    def __hash__(self) -> int:
        return hash(sp.Rational(self.p, self.q))

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return self.of, (sp.Rational(self.p, self.q), self.over, self.guarantee)


@checked
@waiting("Deriving")
def unify(
    model: Model, node: str | None = None, width: Any = None, scale: str = "peak", coefficient: Any = None
) -> Any:
    """A node's table or densities as one function of real coordinates, with a Gaussian bump at each state.

    That is a `UnifiedDensity`. Without a `node` the result is a `UnifiedNetwork`, which has one for each node
    and says what they do to the model's answers.

    `width` is the bumps' sd: a number, a formula, a symbol, or a mapping from each finite variable to one.
    Left out, it is taken from the least distance between states, so that under 1e-30 leaks between bumps.
    With `scale="peak"` the UCPD equals the CPD at each state; with "mass" it integrates to 1 over the node.
    `coefficient` puts someone else's factor, a formula in `width`, in place of the derived one.

    >>> import symbcpd as sc
    >>> unify(sc.load("paper-1"), "X", width="w").coefficients
    (3*sqrt(2)*sqrt(pi)*w/10, 7*sqrt(2)*sqrt(pi)*w/10)
    """
    if not isinstance(model, Model):
        raise ModelError(f"unify takes a model, not {model!r:.80}. Get one from load or Model.from_dict.")
    if node is None:
        from symbcpd.api.unified import Unified, UnifiedNetwork

        model.network.check_ground("unified network, only a UCPD for each node")
        return UnifiedNetwork(model, Unified(model.network, width, scale, coefficient))
    return UnifiedDensity(construction.unify(model.network, node, width, scale, coefficient))


@checked
class UnifiedDensity(Displayed):
    """What `unify` returns. Its formulas keep the parameters' names; its numbers take their values."""

    def __init__(self, ucpd: construction.Ucpd) -> None:
        self._ucpd = ucpd
        self.node = ucpd.node.name
        """The name of the node."""
        self.scale = ucpd.scale
        """Either "peak" or "mass", as given to `unify`."""

    @property
    def width(self) -> Any:
        """The bumps' sd; a mapping by variable where they differ; None if the node gets no bumps."""
        widths = self._ucpd.widths
        if len(set(widths)) > 1:
            return {axis.label: width for axis, width in zip(self._ucpd.axes, widths, strict=True)}
        return widths[0] if widths else None

    @property
    def expr(self) -> sp.Expr:
        """The UCPD, in symbols named as in the model."""
        with self._located():
            return self._ucpd.expr

    @property
    def factor(self) -> sp.Expr:
        """What every coefficient has in common: the coefficient of a bump of probability 1."""
        return self._ucpd.factor

    @property
    @waiting("Deriving")
    def coefficients(self) -> tuple[sp.Expr, ...]:
        """One for each bump: the parents' states in order, and the node's own fastest."""
        with self._located():
            return self._ucpd.coefficients

    @cached_property
    @waiting("Deriving")
    def alpha(self) -> sp.Expr | tuple[sp.Expr, ...] | None:
        """α in c = α √|Σ|: one for each bump if they differ; None without bumps, or if not Gaussian."""
        with self._located():
            return self._ucpd.alpha

    @property
    @waiting("Proving")
    def proof(self) -> Proof:
        """The verdict on whether `factor` meets the scale's condition, with its checked steps."""
        return Proof.of(self._ucpd.proof)

    def lambdify(self) -> "CompiledFunction":
        """A compiled function of the node, its parents, and any symbols without a value."""
        from symbcpd.api.lambdify import CompiledFunction
        from symbcpd.ucpd.evaluation import as_function

        with self._located():
            return CompiledFunction(*as_function(self._ucpd))

    def export(
        self,
        target: str,
        folder: Any,
        *,
        name: str | None = None,
        functions: Any = None,
        dtype: Any = "float64",
    ) -> list[Any]:
        """Write the UCPD as source, and give the files' paths. The arguments are those of `Kernel.export`."""
        from symbcpd.export.densities import ucpd_library
        from symbcpd.export.files import export

        name = f"{self.node}_ucpd" if name is None else name
        return export(lambda _: ucpd_library(self._ucpd), target, folder, name, functions, dtype)

    @waiting("Integrating")
    def kl(
        self,
        given: Mapping[Any, Any] | None = None,
        digits: int = 30,
        *,
        certify: bool = False,
        method: str = "arb",
        seconds: float = DEFAULT_SECONDS,
    ) -> Divergence:
        """KL(CPD ‖ UCPD) at a value for each parent, with the UCPD normalised over the node. See `sc.kl`."""
        from symbcpd.ucpd.leak import divergence

        with self._located():
            return divergence.divergence(
                self._ucpd, given, digits=digits, certify=certify, method=method, seconds=seconds
            )

    @waiting("Integrating")
    def sweep(
        self,
        widths: Iterable[Any],
        given: Mapping[Any, Any] | None = None,
        *,
        digits: int = 30,
        certify: bool = False,
        method: str = "arb",
        seconds: float = DEFAULT_SECONDS,
        executor: Executor | None = None,
    ) -> list[Divergence]:
        """`kl` at each of `widths`; without `given`, the largest over all rows of the CPD.

        Continuous parents then stand at three typical values, which each result lists in `over`.
        An `executor` shares out the widths.
        """
        from symbcpd.ucpd.leak import widths as leak_widths

        options: Any = {"digits": digits, "certify": certify, "method": method, "seconds": seconds}
        with self._located():
            return leak_widths.sweep(self._ucpd, widths, given, executor=executor, **options)

    @waiting("Searching")
    def widest(self, max_kl: Any, given: Mapping[Any, Any] | None = None) -> sp.Expr:
        """The width, to five digits, up to which `kl` stays within `max_kl`: a `Width`, or oo.

        That holds at `given`; or without it, in every row and for all values of the continuous parents.
        It does not limit the error of a posterior: for that, see `UnifiedNetwork.widest`.
        """
        from symbcpd.ucpd.leak import widths as leak_widths

        with self._located():
            found = leak_widths.widest(self._ucpd, max_kl, given)
        return sp.oo if found.width is sp.oo else Width.of(*found)

    @cached_property
    def error(self) -> Any:
        """The largest |UCPD - CPD| at the states: an mpmath number that has `guarantee` and `over`."""
        return self.error_at()

    @waiting("Searching")
    def error_at(self, given: Mapping[Any, Any] | None = None, digits: int = 30) -> Any:
        """As `error`, at a value for each continuous parent."""
        from symbcpd.ucpd.leak import largest_error

        with self._located():
            return largest_error.largest_error(self._ucpd, given, digits=digits)

    def blocks(self) -> list[Block]:
        from symbcpd.report.model import ucpd_blocks

        return list(ucpd_blocks(self._ucpd, _DIGITS_SHOWN))

    def plot(
        self, path: str | os.PathLike[str] | None = None, given: Mapping[Any, Any] | None = None
    ) -> "Figure":
        """The CPD against the UCPD, and the divergence against the width: at `given`, or at a few rows."""
        from symbcpd.report.charts import ucpd_charts
        from symbcpd.report.findings import usual_givens

        with self._located():
            charts = ucpd_charts(self._ucpd, usual_givens(self._ucpd) if given is None else [given])
            return drawn(list(charts), path)

    def _located(self) -> Any:
        return located(f"node {self.node!r}")

    def __repr__(self) -> str:
        return f"<UCPD of {self.node}: width {self.width}, scale {self.scale}, factor {self.factor}>"
