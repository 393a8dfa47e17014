"""Small models that several tests use."""

import numpy as np
import pytest

import symbcpd as sc

on_each_backend = pytest.mark.parametrize("backend", ["numpy", "native"])

CHAIN = {"states": 2, "parents": ["S[t-1]"], "initial": [0.6, 0.4], "cpd": [[0.7, 0.3], [0.2, 0.8]]}
SYMBOLS = {"states": 2, "parents": ["S"], "cpd": [[0.9, 0.1], [0.25, 0.75]]}


def model(parameters=None, **nodes):
    return sc.Model.from_dict({"parameters": parameters or {}, "nodes": nodes})


def hmm(emission, parameters=None, *, initial=(0.6, 0.4), transitions=((0.7, 0.3), (0.2, 0.8)), **more):
    """A chain S, seen through Y."""
    chain = {"states": len(initial), "parents": ["S[t-1]"], "initial": initial, "cpd": transitions}
    seen = emission if isinstance(emission, dict) else {"parents": ["S"], "cpd": emission}
    return model(parameters, S=chain, Y=seen, **more)


def close(found, expected, tolerance=1e-12):
    np.testing.assert_allclose(np.asarray(found, float), np.asarray(expected, float), tolerance, tolerance)
