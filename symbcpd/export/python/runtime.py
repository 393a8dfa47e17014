"""Source that is copied into exported Python modules, whatever their model and target.

A *template* is a function that is never called. Its body is copied to the top level of the module, and
its arguments name what that body expects to find there, so that a linter can check it.
"""

import ast
import inspect
from collections.abc import Callable
from typing import Any, no_type_check

Template = Callable[..., Any]


def definitions(template: Template) -> list[list[str]]:
    """The lines of each function that the template defines, with its decorators."""
    source = inspect.getsource(template)
    outer: Any = ast.parse(source).body[0]
    spans = (((each.decorator_list or [each])[0].lineno, each.end_lineno) for each in outer.body)
    return [[line[4:] for line in source.splitlines()[first - 1 : last]] for first, last in spans]


@no_type_check
def for_all(np, PARAMETERS, _COEFFICIENTS, _COLUMNS, _CONSTANTS, _TOLERANCE, _prepare):
    def _values(parameters):
        """All the parameters as arrays, with their shapes checked."""
        values = {}
        for name, value in {**PARAMETERS, **(parameters or {})}.items():
            if name not in PARAMETERS:
                raise ValueError(f"there is no parameter {name!r}; there are {list(PARAMETERS)}")
            values[name] = np.asarray(value, float)
            if values[name].shape != (shape := np.asarray(PARAMETERS[name]).shape):
                raise ValueError(f"parameter {name!r} must have shape {shape}")
        return values

    def _model(parameters):
        """The arrays that the functions read, derived from the parameters."""
        constants = {name: np.asarray(value, float) for name, value in _CONSTANTS.items()}
        arrays = _prepare(_values(parameters) | constants, 0, {})
        return {name: arrays[at] for at, name in enumerate(_COEFFICIENTS)}

    def _columns(data):
        """The data as arrays, with their types and shapes checked."""
        columns = {}
        for name, (states, shape, _, _) in _COLUMNS.items():
            if np.asarray(data[name]).dtype.kind == "c":
                raise ValueError(f"{name!r} must be real")
            column = np.asarray(data[name]) if states else np.asarray(data[name], float)
            if states and column.dtype.kind not in "iu":
                raise ValueError(f"{name!r} must be integers: the positions of its states")
            if column.shape[column.ndim - len(shape) :] != shape:
                raise ValueError(f"{name!r} must have {shape[0]} elements on its last axis")
            columns[name] = column.astype(int) if states else column
        return columns

    def _is_valid(name, column):
        """For each value, whether the node can take it."""
        states, _, kind, may_be_missing = _COLUMNS[name]
        if states:
            return (column >= -int(may_be_missing)) & (column < states)
        if kind == "logliks":
            return (column < np.inf) | np.isnan(column).all(axis=-1, keepdims=True)
        is_number = np.isfinite(column) & ((column == np.floor(column)) | (kind != "count"))
        return is_number | (np.isnan(column) & may_be_missing)

    def _expect(what, found, expected):
        tolerance = _TOLERANCE * (1000 if what.startswith("gradient of") else 1)  # both sides are rounded
        if not np.allclose(np.asarray(found), np.asarray(expected), rtol=tolerance, atol=tolerance):
            raise AssertionError(f"{what}: {found}, but it should be {expected}")


@no_type_check
def for_recursions(_COLUMNS, _TEST_DATA, _TEST_PARAMETERS, _TEST_RESULTS, _TEST_VALUES, _columns, _expect):
    def _sequence(data):
        """The columns, checked to be of one length."""
        columns = _columns(data)
        lengths = {column.shape[: column.ndim - len(_COLUMNS[name][1])] for name, column in columns.items()}
        if len(lengths) > 1 or len(shape := lengths.pop()) != 1 or not shape[0]:
            raise ValueError("the data must be one sequence: columns of one length, with at least one step")
        return columns

    def self_test():
        """Raise AssertionError unless each function gives the expected values."""
        results = {name: globals()[name](_TEST_DATA, _TEST_PARAMETERS) for name in _TEST_VALUES}
        for name, expected in _TEST_VALUES.items():
            _expect(name, results[name] if name == "loglik" else results[name][0], expected)
        for (name, label), expected in _TEST_RESULTS.items():
            _expect(f"{name} of {label}", results[name][1][label], expected)


@no_type_check
def for_gradient(np, _GRADIENT, _GRADIENT_CHECK, _MAX_SHRINKAGE, _guarded):
    def _differentiated(model, data):
        value, *results = _guarded(_GRADIENT, model, data)
        is_doubted = _GRADIENT_CHECK and not results.pop() < _MAX_SHRINKAGE
        if is_doubted and np.isnan(_guarded([_GRADIENT_CHECK], model, data)[0]):
            return np.nan, *(each * np.nan for each in results)
        return value, *results


@no_type_check
def for_densities(np, _COLUMNS, _TEST_DATA, _TEST_PARAMETERS, _TEST_RESULTS, _columns, _expect):
    def _flattened(data):
        """The columns broadcast together and laid out in rows, and their common shape."""
        columns, ends = _columns(data), {name: column[1] for name, column in _COLUMNS.items()}
        shape = np.broadcast_shapes(*(x.shape[: x.ndim - len(ends[name])] for name, x in columns.items()))
        spread = {name: np.broadcast_to(x, shape + ends[name]) for name, x in columns.items()}
        return {name: x.reshape(-1, *ends[name]) for name, x in spread.items()}, shape

    def self_test():
        """Raise AssertionError unless each function gives the expected values."""
        for (name, _), expected in _TEST_RESULTS.items():
            _expect(name, globals()[name](_TEST_DATA, _TEST_PARAMETERS), expected)
