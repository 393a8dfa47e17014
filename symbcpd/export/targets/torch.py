"""The target "torch": the NumPy module, with its results as tensors under autograd.

A PyTorch operation takes several times as long to start as NumPy's, and autograd records each. So `loglik`
runs on NumPy, and its derivative is the backward recursion. Only where autograd needs some other derivative
do the same functions run on tensors, through a stand-in for the module `np`.
"""

from typing import no_type_check

from symbcpd.export.library import ExportTarget, Features
from symbcpd.export.python.function import NO_AUTODIFF
from symbcpd.export.targets.numpy import NumpyFunction, NumpyModule
from symbcpd.kernels.backends.numpy import tuple_of
from symbcpd.kernels.ir.program import While, read_before_written


class TorchFunction(NumpyFunction):
    reserved = (*NumpyFunction.reserved, "torch")
    decorators = ()  # a function cannot be moved to another `np` from inside a decorator

    def store(self, name: str, index: str, value: str) -> str:
        """PyTorch refuses to store a view of a tensor in that tensor."""
        return super().store(name, index, f"np.array({value})" if value.startswith(name) else value)

    def repeat(self, loop: While) -> list[str]:
        if not loop.in_floats:
            return super().repeat(loop)
        read = tuple_of(sorted(self.name(each) for each in read_before_written([loop])))
        guard = [
            f'if any(getattr(x, "requires_grad", False) for x in {read}):',
            f"    raise ValueError({NO_AUTODIFF!r})",
        ]
        return [*guard, *super().repeat(loop)]


@no_type_check
def _on_tensors(np, torch, FunctionType, cache, partial):
    def _tensor(x):
        """On the processor, and in float64 unless it is whole."""
        x = x if torch.is_tensor(x) else torch.tensor(np.asarray(x))
        return x.to("cpu", torch.float64 if x.is_floating_point() else x.dtype)

    def _by_element(function, *arguments):
        """A gradient of 0 stays 0, though the side of a `where` that is not taken may be infinite or NaN."""
        result = function(*torch.broadcast_tensors(*map(_tensor, arguments)))
        if result.grad_fn:
            result.grad_fn.register_hook(
                lambda inner, outer: tuple(
                    x if x is None else torch.where(outer[0] == 0, 0, x) for x in inner
                )
            )
        return result

    class _ProductsByElement(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), options=None):
            name = function.__name__.strip("_")
            if name in ("mul", "rmul", "div", "truediv", "rdiv", "rtruediv"):
                pair = arguments[::-1] if name.startswith("r") else arguments
                return _by_element(torch.mul if "mul" in name else torch.div, *pair)
            return function(*arguments, **(options or {}))

    class _TorchAsNumpy:
        """As much of NumPy and scipy.special as the functions above use."""

        inf, nan, pi = np.inf, np.nan, np.pi

        def __getattr__(self, name):
            renamed = {"power": "pow", "min": "amin", "max": "amax", "broadcast_arrays": "broadcast_tensors"}
            name = renamed.get(name, name)
            function = getattr(torch, name, None) or getattr(torch.special, name)

            if name in ("sum", "amin", "amax", "argmin", "argmax", "any", "count_nonzero"):
                return lambda x, axis=None: function(_tensor(x), **({} if axis is None else {"dim": axis}))
            return function if name == "broadcast_tensors" else partial(_by_element, function)

        def abs(self, x):
            """At 0 its derivative is that of the right side, as in the branches that test for x < 0."""
            return torch.where((x := _tensor(x)) < 0, -x, x + 0)

        def gamma(self, x):
            sign = torch.where(((x := _tensor(x)) < 0) & (x.floor() % 2 == 1), -1, 1)
            return sign * self.exp(self.gammaln(x))

        def array(self, x):
            return _tensor(x).clone()

        def asarray(self, x, dtype=None):
            return _tensor(x).double() if dtype is float else _tensor(x)

        def full(self, shape, x):
            return _tensor(x).expand(shape).clone()

        def arange(self, stop):
            return torch.arange(stop)

        def einsum(self, *arguments):
            return torch.einsum(*(x if isinstance(x, list) else _tensor(x).double() for x in arguments))

        def transpose(self, x, order):
            return x.permute(order)

    @cache
    def _moved():
        """This module's functions, with PyTorch for their NumPy."""

        def moved(x):
            if isinstance(x, partial):
                return partial(moved(x.func), *map(moved, x.args))
            is_own = isinstance(x, FunctionType) and x.__globals__ is globals()
            return FunctionType(x.__code__, names, x.__name__, x.__defaults__, x.__closure__) if is_own else x

        names = {}
        names |= {name: moved(each) for name, each in globals().items()}
        names["np"] = names["special"] = _TorchAsNumpy()
        names["_integer"] = lambda x: torch.where(_tensor(x).abs() < 2.0**63, x, -1).long()
        return names


@no_type_check
def _arguments(np, torch, _COEFFICIENTS, _CONSTANTS, _ProductsByElement, _moved, _tensor, _values):
    def _unwrapped(given):
        """A mapping of arrays, tensors or `LogLikelihoods`, without the last."""
        return {
            name: x.values if type(x).__name__ == "LogLikelihoods" else x
            for name, x in dict(given or {}).items()
        }

    def _detached(given):
        return {name: _tensor(x.detach()).numpy() if torch.is_tensor(x) else x for name, x in given.items()}

    def _moving(given):
        """The names of the tensors that autograd follows."""
        return [
            name for name, x in given.items() if torch.is_grad_enabled() and getattr(x, "requires_grad", 0)
        ]

    def _returned(results, *given):
        """As tensors, on the device of the arguments."""
        devices = (x.device for part in given for x in part.values() if torch.is_tensor(x))
        device = next(devices, "cpu")
        return [(x if torch.is_tensor(x) else torch.as_tensor(np.asarray(x))).to(device) for x in results]

    def _traced(function, parameters, data):
        """The function's results on tensors. What it changes in place, autograd keeps a copy of."""
        values = _values(_detached(parameters)) | {
            name: np.asarray(x, float) for name, x in _CONSTANTS.items()
        }
        values |= {name: parameters[name] for name in _moving(parameters)}
        values, data = ({name: _tensor(x) for name, x in part.items()} for part in (values, data))
        copying = torch.autograd.graph.saved_tensors_hooks(lambda x: x.detach().clone(), lambda x: x)
        with copying, _ProductsByElement():
            model = dict(zip(_COEFFICIENTS, _moved()["_prepare"](values, 0, {}), strict=True))
            return _moved()[function.__name__](model, len(next(iter(data.values()))), data)


@no_type_check
def _for_recursions(np, torch, _check, _detached, _model, _moving, _returned, _sequence, _traced, _unwrapped):
    @np.errstate(all="ignore")
    def _guarded(attempts, parameters, data):
        """The results of the first attempt with a finite log-likelihood; failing that, NaN or -1."""
        parameters, data = _unwrapped(parameters), _unwrapped(data)
        _check(model := _model(_detached(parameters)), columns := _sequence(_detached(data)))
        for attempt in attempts:
            value, *results = attempt(model, len(next(iter(columns.values()))), columns)
            if np.isfinite(value):
                break
        else:
            results = [np.full_like(x, np.nan if x.dtype.kind == "f" else -1) for x in results]
        if np.isfinite(value) and (_moving(parameters) or _moving(data)):
            columns |= {name: data[name] for name in _moving(data) if name in columns}
            value, *results = _traced(attempt, parameters, columns)
        return _returned([value, *results], parameters, data)


@no_type_check
def _for_gradient(
    torch,
    _COLUMNS,
    _GRADIENT,
    _GRADIENT_CHECK,
    _GRADIENT_IN,
    _MAX_SHRINKAGE,
    _guarded,
    _moving,
    _tensor,
    _unwrapped,
):
    @torch.no_grad()
    def _differentiated(parameters, data):
        value, *results = _guarded(_GRADIENT, parameters, data)
        is_doubted = _GRADIENT_CHECK and not results.pop() < _MAX_SHRINKAGE
        if is_doubted and _guarded([_GRADIENT_CHECK], parameters, data)[0].isnan():
            return [each * torch.nan for each in (value, *results)]
        return [value, *results]

    class _Loglik(torch.autograd.Function):
        """Its derivative is the backward recursion, which is right at zeros and missing values."""

        @staticmethod
        def forward(context, parameters, data, names, *tensors):
            value, *results = _differentiated(parameters, data)
            gradients = dict(zip(_GRADIENT_IN, results, strict=True))
            context.gradients = [gradients[name].to(x) for name, x in zip(names, tensors, strict=True)]
            return value

        @staticmethod
        @torch.autograd.function.once_differentiable
        def backward(context, outer):
            return None, None, None, *(outer.to(each) * each for each in context.gradients)

    def _loglik(attempts, parameters, data):
        parameters, data = _unwrapped(parameters), _unwrapped(data)
        given = parameters | {name: x for name, x in data.items() if name in _COLUMNS}
        if not (names := _moving(given)) or not {*names} <= {*_GRADIENT_IN}:
            return _guarded(attempts, parameters, data)[0]
        return _Loglik.apply(parameters, data, names, *(given[name] for name in names))


@no_type_check
def _for_densities(
    np, _COLUMNS, _check, _detached, _flattened, _model, _moving, _returned, _traced, _unwrapped
):
    @np.errstate(all="ignore")
    def _pointwise(function, data, parameters):
        parameters, data = _unwrapped(parameters), _unwrapped(data)
        model, (columns, shape) = _model(_detached(parameters)), _flattened(_detached(data))
        _check(model, columns)
        if not (_moving(parameters) or _moving(data)):
            result = function(model, len(next(iter(columns.values()))), columns)[0]
        else:
            for name in _COLUMNS.keys() & _moving(data):
                columns[name] = data[name].expand(shape + _COLUMNS[name][1]).reshape(columns[name].shape)
            result = _traced(function, parameters, columns)[0]
        return _returned([result], parameters, data)[0].reshape(shape)


@no_type_check
def _loops(np, partial):
    def _broadcast(routine, *arguments):
        return routine(*np.broadcast_arrays(*(np.asarray(each, float) for each in arguments)))

    def _elementwise(routine):
        return partial(_broadcast, routine)

    def _repeat(step, state, going, limit=100_000):
        """going, *state = step(k, *state) for k = 0, 1, ..., while going; NaN past the limit."""
        for k in range(limit):
            if not np.any(going):
                break
            more, *changed = step(k, *state)
            state, going = [np.where(going, changed[at], old) for at, old in enumerate(state)], going & more
        return [np.where(going, np.nan, each) for each in state]


@no_type_check
def _for_formulas(np, torch, _jacobian, _value):
    class _Formulas(torch.autograd.Function):
        """They run on NumPy. Their derivative is the Jacobian above, which is right in flat parts."""

        @staticmethod
        def forward(context, function, *x):
            context.save_for_backward(*x)
            context.function = function
            with np.errstate(all="ignore"):
                results = function(*(each.detach().cpu().numpy() for each in x))
            shape, device = (x[0].shape, x[0].device) if x else ((), "cpu")
            return torch.tensor(
                np.stack([np.broadcast_to(each, shape) for each in results]),
                dtype=torch.float64,
                device=device,
            )

        @staticmethod
        def backward(context, outer):
            if context.function is not _value:
                raise NotImplementedError("the Jacobian has no derivative here. Export its formulas too.")
            slopes = _Formulas.apply(_jacobian, *context.saved_tensors).unflatten(0, (len(outer), -1))
            return None, *torch.where(outer[:, None] == 0, 0, outer[:, None] * slopes).sum(0)

    def _rows(function, *arguments):
        """A row for each result of the function, in the shape that the arguments broadcast to."""
        device = next((each.device for each in arguments if torch.is_tensor(each)), None)
        tensors = [torch.as_tensor(each, dtype=torch.float64, device=device) for each in arguments]
        return _Formulas.apply(function, *torch.broadcast_tensors(*tensors))


class TorchModule(NumpyModule):
    function_printer = TorchFunction
    _shared = (NumpyModule.for_recursions[0], _on_tensors, _arguments)
    for_recursions = (*_shared, _for_recursions)
    for_gradient = (_for_gradient,)
    for_densities = (*_shared, _for_densities)
    formula_rows = (_for_formulas,)
    loops = (_loops,)
    results = "torch"
    imports = (
        "from functools import cache, partial",
        "from types import FunctionType",
        "",
        "import numpy as np",
        "import torch",
    )
    arguments = "parameters, data"
    loglik_call = "_loglik({attempts}, {arguments})"
    note = (
        "Data and parameters may be tensors. Results are float64 tensors on their device, and autograd "
        "differentiates them; the work itself is done on the processor. Each function takes one sequence."
    )
    formula_note = "They may be tensors. Results are float64 tensors, which autograd differentiates once."


TARGET = ExportTarget(("{}_torch.py",), TorchModule.print, Features(autodiff=True))
