"""What the tests of fitting share."""

import numpy as np
from scipy import optimize

from tests.inference.models import close

ONCE = {"restarts": 0, "backend": "numpy"}


def checked(network, data, lengths=None, **options):
    """A fit that has converged, never fell, and whose model has the likelihood that it reports."""
    fit = network.fit(data, lengths, **options)
    assert fit.converged
    assert (np.diff(fit.history) >= 0).all()
    close(fit.model.loglik(data, lengths, backend="numpy"), fit.loglik, 1e-10)
    return fit


def maximum(loglik, start):
    """Where a function is greatest, its value there, and the standard errors that its curvature gives."""
    options = {"xatol": 1e-6, "fatol": 1e-10, "maxiter": 5000}
    best = optimize.minimize(lambda point: -loglik(*point), start, method="Nelder-Mead", options=options).x
    steps = 1e-4 * np.eye(len(best))

    def second_derivative(u, v):
        return sum(a * b * loglik(*(best + a * u + b * v)) for a in (1, -1) for b in (1, -1)) / 4e-8

    curvature = [[-second_derivative(u, v) for u in steps] for v in steps]
    return best, loglik(*best), np.sqrt(np.diag(np.linalg.inv(curvature)))
