"""The source that every exported Python module shares, whatever its model."""

_MODEL = '''
def _model(parameters):
    """The arrays that the functions read."""
    values = {}
    for name, value in {**PARAMETERS, **(parameters or {})}.items():
        if name not in PARAMETERS:
            raise ValueError(f"there is no parameter {name!r}; there are {list(PARAMETERS)}")
        values[name] = np.asarray(value, float)
        if values[name].shape != (shape := np.asarray(PARAMETERS[name]).shape):
            raise ValueError(f"parameter {name!r} must have shape {shape}")
    values.update((name, np.asarray(value, float)) for name, value in _CONSTANTS.items())
    return dict(zip(_COEFFICIENTS, _prepare(values, 0, {})))


def _columns(data):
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
    states, _, is_count, has_gaps = _COLUMNS[name]
    if states:
        return (column >= -int(has_gaps)) & (column < states)
    is_number = np.isfinite(column) & ((column == np.floor(column)) | (not is_count))
    return is_number | (np.isnan(column) & has_gaps)
'''

_SEQUENCE = """
def _sequence(data):
    columns = _columns(data)
    rows = {column.shape[: column.ndim - len(_COLUMNS[name][1])] for name, column in columns.items()}
    if len(rows) > 1 or len(shape := rows.pop()) != 1 or not shape[0]:
        raise ValueError("the data must be one sequence, with the same rows in each column and at least one")
    return columns
"""

_FLATTENED = '''
def _flattened(data):
    """The columns broadcast together and laid out in rows, and their common shape."""
    columns, ends = _columns(data), {name: column[1] for name, column in _COLUMNS.items()}
    shape = np.broadcast_shapes(*(x.shape[: x.ndim - len(ends[name])] for name, x in columns.items()))
    spread = {name: np.broadcast_to(x, shape + ends[name]) for name, x in columns.items()}
    return {name: x.reshape(-1, *ends[name]) for name, x in spread.items()}, shape
'''

_NUMPY_CHECK = """
def _check(model, data):
    if model["fault"]:
        raise ValueError(_FAULTS[int(model["fault"]) - 1])
    for name, column in data.items():
        if not (valid := _is_valid(name, column)).all():
            raise ValueError(f"{name!r} cannot be {column[~valid][0]}")
"""

_NUMPY_GUARDED = '''
def _guarded(attempts, model, data):
    """The results of the first attempt that vouches for them, or else none."""
    _check(model, data)
    for attempt in attempts:
        value, *results = attempt(model, len(next(iter(data.values()))), data)
        if np.isfinite(value):
            return float(value), *results
    return float(value), *(np.full_like(each, np.nan if each.dtype.kind == "f" else -1) for each in results)
'''

_NUMPY_POINTWISE = """
def _pointwise(function, data, parameters):
    model, (data, shape) = _model(parameters), _flattened(data)
    _check(model, data)
    return function(model, len(next(iter(data.values()))), data)[0].reshape(shape)[()]
"""

_JAX_CHECK = """
def _valid_rows(model, data):
    if np.zeros(()).dtype.itemsize < 8:
        raise ValueError("this module needs float64: call jax.config.update('jax_enable_x64', True) first")
    valid = [_is_valid(name, x).reshape(len(x), -1).all(axis=1) for name, x in data.items()]
    return np.stack(valid).all(axis=0) & (model["fault"] == 0)
"""

_JAX_GUARDED = '''
@partial(jax.jit, static_argnums=0)
def _guarded(attempts, model, data):
    """The results of the first attempt that vouches for them, or else none."""
    valid = _valid_rows(model, data)
    results = attempts[0](model, len(valid), data)
    for attempt in attempts[1:]:
        again = partial(attempt, model, len(valid), data)
        results = jax.lax.cond(np.isfinite(results[0]), lambda: results, again)
    value = results[0] * np.where(valid.all(), 1, np.nan)  # a product, so that a derivative is NaN too
    is_sound = np.isfinite(value)
    return value, *(
        each * np.where(is_sound, 1, np.nan) if each.dtype.kind == "f" else np.where(is_sound, each, -1)
        for each in results[1:]
    )
'''

_JAX_POINTWISE = """
@partial(jax.jit, static_argnums=0)
def _in_rows(function, model, data):
    valid = _valid_rows(model, data)
    return function(model, len(valid), data)[0] * np.where(valid, 1, np.nan)


def _pointwise(function, data, parameters):
    data, shape = _flattened(data)
    return _in_rows(function, _model(parameters), data).reshape(shape)
"""

_JAX_GRADIENT = '''
@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _differentiable(attempts, model, data):
    return _guarded(attempts, model, data)[0]


@partial(_differentiable.defjvp, symbolic_zeros=True)
def _derivative(attempts, primals, tangents):
    """By the backward recursion, which unlike automatic differentiation is right at zeros and gaps."""
    (model, data), (in_model, in_data) = primals, tangents
    value, *slopes = _guarded(_GRADIENT, model, data)
    if _MOST_SHRINKAGE:
        is_safe = slopes[-1] < _MOST_SHRINKAGE
        checked = jax.lax.cond(is_safe, lambda: value, lambda: _guarded(_SMOOTHER, model, data)[0])
        slopes = [each * np.where(np.isfinite(checked), 1, np.nan) for each in slopes]
    zero = jax.custom_derivatives.SymbolicZero
    change = np.zeros(())
    for name, slope in zip(_SLOPES, slopes):
        if name and not isinstance(in_model[name], zero):
            change += np.vdot(slope, in_model[name])
    if steps := {name: step for name, step in in_data.items() if not isinstance(step, zero)}:
        start = {name: data[name] for name in steps}
        change += jax.jvp(lambda x: _guarded(attempts, model, {**data, **x})[0], (start,), (steps,))[1]
    return value, change
'''

_SELF_TEST = '''
def self_test():
    """Raise AssertionError unless each function gives the expected values."""

    def check(what, found, expected):
        if not np.allclose(np.asarray(found), np.asarray(expected), rtol={tolerance!r}, atol={tolerance!r}):
            raise AssertionError(f"{{what}}: {{found}}, but it should be {{expected}}")

{checks}


if __name__ == "__main__":{setup}
    self_test()
    print("ok")
'''

_POINTWISE_CHECKS = """\
    for (name, _), expected in _TEST_RESULTS.items():
        check(name, globals()[name](_TEST_DATA, _TEST_PARAMETERS), expected)"""

_SEQUENCE_CHECKS = """\
    results = {name: globals()[name](_TEST_DATA, _TEST_PARAMETERS) for name in _TEST_VALUES}
    for name, expected in _TEST_VALUES.items():
        check(name, results[name] if name == "loglik" else results[name][0], expected)
    for (name, label), expected in _TEST_RESULTS.items():
        check(f"{name} of {label}", results[name][1][label], expected)"""


def parts(*, jax: bool, pointwise: bool, gradient: bool) -> list[str]:
    if pointwise:
        own = [_FLATTENED, _JAX_POINTWISE if jax else _NUMPY_POINTWISE]
    else:
        own = [_SEQUENCE, _JAX_GUARDED if jax else _NUMPY_GUARDED, *[_JAX_GRADIENT] * gradient]
    return [part.strip() for part in (_MODEL, _JAX_CHECK if jax else _NUMPY_CHECK, *own)]


def self_test(jax: bool, pointwise: bool, tolerance: float) -> str:
    setup = '\n    jax.config.update("jax_enable_x64", True)' * jax
    checks = _POINTWISE_CHECKS if pointwise else _SEQUENCE_CHECKS
    return _SELF_TEST.format(tolerance=tolerance, checks=checks, setup=setup).strip()
