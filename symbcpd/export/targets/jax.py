"""The target "jax": one Python module whose functions work under jit, vmap and grad."""

from collections.abc import Sequence
from typing import no_type_check

from symbcpd.export.library import ExportTarget, Features
from symbcpd.export.python.function import NO_AUTODIFF, PythonFunction
from symbcpd.export.python.module import PythonModule
from symbcpd.kernels.backends.numpy import indent, tuple_of
from symbcpd.kernels.ir.program import ScanSegment, Statement, Tensor, When, While, walk, written


class JaxFunction(PythonFunction):
    """So that all can be traced, a loop is a scan of a fixed length, and a rare branch is always taken."""

    reserved = (*PythonFunction.reserved, "jax", "step", "carry", "going", "rounds", "refuse", "opaque")
    decorators = ()
    step_is_traced = True

    def store(self, name: str, index: str, value: str) -> str:
        return f"{name} = {name}.at[{index}].set({value})"

    def step(self, shift: int) -> str:
        return f"np.clip(t {'-' if shift < 0 else '+'} {abs(shift)}, 0, T - 1)" if shift else "t"

    def when(self, when: When) -> list[str]:
        return self.block(when.body)

    def repeat(self, loop: While) -> list[str]:
        if not loop.in_floats:
            return self._scan(loop.body, "_", str(loop.limit), reverse=False)
        # It is not to be differentiated, so it may stop as soon as it is done.
        carry = tuple_of(sorted(map(self.name, written(loop.body) & self.carried())))
        unpacking, (before, test) = f"rounds, {carry} = carry", self._test(loop.condition)
        return [
            "",
            "def going(carry):",
            *indent([unpacking, *before, f"return (rounds < {loop.limit}) & np.any({test})"]),
            "",
            "def step(carry):",
            *indent([unpacking, *self.block(loop.body), f"return rounds + 1, {carry}"]),
            "",
            "def refuse(*_):",
            f"    raise ValueError({NO_AUTODIFF!r})",
            "",
            "(opaque := jax.custom_jvp(lambda carry: carry)).defjvp(refuse)",
            f"{carry} = opaque(jax.lax.while_loop(going, step, (0, {carry}))[1])",
        ]

    def segment(self, segment: ScanSegment, reverse: bool) -> list[str]:
        return self._scan(segment.body, "t", self.bounds(segment), reverse)

    def carried(self) -> set[Tensor]:
        repeated = written([each for each in walk(self.program.statements) if isinstance(each, While)])
        return repeated | self.program.carried

    def _scan(self, body: Sequence[Statement], counter: str, bounds: str, reverse: bool) -> list[str]:
        carry = tuple_of(sorted(map(self.name, written(body) & self.carried())))
        return [
            "",
            f"def step(carry, {counter}):",
            *indent([f"{carry} = carry", *self.block(body), f"return {carry}, None"]),
            "",
            f"{carry}, _ = jax.lax.scan(step, {carry}, np.arange({bounds}){', reverse=True' * reverse})",
        ]


@no_type_check
def _checks(np, _is_valid):
    def _valid_rows(model, data):
        """For each row of the data, whether it and the parameters are valid."""
        if np.zeros(()).dtype.itemsize < 8:
            raise ValueError("this needs float64: call jax.config.update('jax_enable_x64', True) first")
        valid = [_is_valid(name, x).reshape(len(x), -1).all(axis=1) for name, x in data.items()]
        return np.stack(valid).all(axis=0) & (model["fault"] == 0)


@no_type_check
def _for_recursions(jax, np, partial, _valid_rows):
    @partial(jax.jit, static_argnums=0)
    def _guarded(attempts, model, data):
        """The results of the first attempt with a finite log-likelihood; failing that, NaN or -1."""
        valid = _valid_rows(model, data)
        results = attempts[0](model, len(valid), data)
        for attempt in attempts[1:]:
            again = partial(attempt, model, len(valid), data)
            results = jax.lax.cond(np.isfinite(results[0]), partial(tuple, results), again)
        value = results[0] * np.where(valid.all(), 1, np.nan)  # a product, so that a derivative is NaN too
        is_sound = np.isfinite(value)
        return value, *(
            each * np.where(is_sound, 1, np.nan) if each.dtype.kind == "f" else np.where(is_sound, each, -1)
            for each in results[1:]
        )


@no_type_check
def _for_gradient(
    jax, np, partial, _GRADIENT, _GRADIENT_CHECK, _GRADIENT_IN, _MAX_SHRINKAGE, _guarded, _model
):
    def _differentiated(model, data):
        value, *results = _guarded(_GRADIENT, model, data)
        if _GRADIENT_CHECK:
            check = partial(_guarded, (_GRADIENT_CHECK,), model, data)
            checked = jax.lax.cond(results.pop() < _MAX_SHRINKAGE, lambda: value, lambda: check()[0])
            return [each * np.where(np.isnan(checked), np.nan, 1) for each in (value, *results)]
        return value, *results

    @partial(jax.custom_jvp, nondiff_argnums=(0,))
    def _loglik(attempts, values, data):
        return _guarded(attempts, _model(values), data)[0]

    @partial(_loglik.defjvp, symbolic_zeros=True)
    def _derivative(attempts, primals, tangents):
        """By the backward recursion, which unlike autodiff is right at zeros and missing values."""
        model, data = _model(primals[0]), primals[1]
        zero = jax.custom_derivatives.SymbolicZero
        moving = {
            name: each for part in tangents for name, each in part.items() if not isinstance(each, zero)
        }
        value, *gradients = _differentiated(model, data)
        change = np.zeros(())
        for name, gradient in zip(_GRADIENT_IN, gradients, strict=True):
            change += np.vdot(gradient, moving.pop(name)) if name in moving else 0
        if moving:
            start = {name: data[name] for name in moving}
            change += jax.jvp(lambda x: _guarded(attempts, model, {**data, **x})[0], (start,), (moving,))[1]
        return value, change


@no_type_check
def _for_densities(jax, np, partial, _flattened, _model, _valid_rows):
    @partial(jax.jit, static_argnums=0)
    def _in_rows(function, model, data):
        valid = _valid_rows(model, data)
        return function(model, len(valid), data)[0] * np.where(valid, 1, np.nan)

    def _pointwise(function, data, parameters):
        data, shape = _flattened(data)
        return _in_rows(function, _model(parameters), data).reshape(shape)


@no_type_check
def _loops(jax, np):
    def _elementwise(routine):
        """Its derivatives are found in forward mode, since a loop of unknown length cannot be reversed."""
        function = jax.custom_jvp(lambda *x: tuple(routine(*x)))

        @function.defjvp
        def _(x, changes):
            totals = [0.0] * len(values := function(*x))
            for at, change in enumerate(changes):
                _, slopes = jax.jvp(
                    lambda y, at=at: routine(*x[:at], y, *x[at + 1 :]), [x[at]], [np.ones_like(change)]
                )
                totals = [totals[k] + np.where(np.isfinite(s), s, 0.0) * change for k, s in enumerate(slopes)]
            return values, tuple(totals)

        compiled = jax.jit(function)
        return lambda *x: compiled(*np.broadcast_arrays(*(np.asarray(each, float) for each in x)))

    def _repeat(step, state, going, limit=100_000):
        """going, *state = step(k, *state) for k = 0, 1, ..., while going; NaN past the limit."""

        def advance(carry):
            k, going, state = carry
            more, *changed = step(k, *state)
            return k + 1, going & more, [np.where(going, changed[at], old) for at, old in enumerate(state)]

        start = (0.0, going, [np.full(np.shape(going), each) for each in state])
        _, going, state = jax.lax.while_loop(lambda c: np.any(c[1]) & (c[0] < limit), advance, start)
        return [np.where(going, np.nan, each) for each in state]


@no_type_check
def _own_derivatives(jax, np, _rows):
    def _with_jacobian(function, jacobian):
        """Autodiff takes the Jacobian above, which unlike its own is right in flat parts."""
        wrapped = jax.custom_jvp(lambda *x: _rows(function, *x))

        def rule(x, changes):
            rows = wrapped(*x)
            slopes = _rows(jacobian, *x).reshape(len(rows), len(x), *rows.shape[1:])
            total = np.zeros_like(rows)
            for at, change in enumerate(changes):
                if not isinstance(change, jax.custom_derivatives.SymbolicZero):
                    total += slopes[:, at] * change
            return rows, total

        wrapped.defjvp(rule, symbolic_zeros=True)
        return wrapped


class JaxModule(PythonModule):
    with_jacobian = (_own_derivatives,)
    formula_note = (
        "The functions work under jit, vmap and grad. They keep their range and digits only in float64: "
        "call jax.config.update('jax_enable_x64', True) first."
    )
    loops = (_loops,)
    function_printer = JaxFunction
    for_recursions = (_checks, _for_recursions)
    for_gradient = (_for_gradient,)
    for_densities = (_checks, _for_densities)
    imports = ("from functools import partial", "", "import jax", "import jax.numpy as np")
    special_import = "from jax.scipy import special"
    prepare_decorators = ("@jax.jit",)
    loglik_call = "_loglik({attempts}, _values(parameters), _sequence(data))"
    script_setup = ('jax.config.update("jax_enable_x64", True)',)
    note = (
        "The functions work under jit, vmap and grad, and need float64: call "
        "jax.config.update('jax_enable_x64', True) first. Invalid data or parameters give NaN."
    )


TARGET = ExportTarget(("{}_jax.py",), JaxModule.print, Features(autodiff=True))
