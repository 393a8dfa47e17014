"""Models, each with its twin for the textbook filters."""

import numpy as np

import symbcpd as sc
from tests.oracles.nonlinear import Textbook, atan2

MOVE = "[X[t-1][0] + dt*X[t-1][2], X[t-1][1] + dt*X[t-1][3], X[t-1][2], X[t-1][3]]"
DRIFT = "q*[[dt^3/3, 0, dt^2/2, 0], [0, dt^3/3, 0, dt^2/2], [dt^2/2, 0, dt, 0], [0, dt^2/2, 0, dt]]"
RADAR = "Normal([sqrt(X[0]^2 + X[1]^2), atan2(X[1], X[0])], [r, b])"


def model(parameters=None, **nodes):
    return sc.Model.from_dict({"parameters": parameters or {}, "nodes": nodes})


def tracker(sensor=RADAR, start="Normal([-10, 1, 0, -1], [1, 1, 0.5, 0.5])"):
    """It starts by crossing the negative x axis, where the bearing jumps."""
    x = {"size": 4, "parents": ["X[t-1]"], "initial": start, "cpd": f"MultivariateNormal({MOVE}, {DRIFT})"}
    values = {"dt": {"value": 0.25, "fixed": True}, "q": 0.1, "r": 0.3} | (
        {"b": 0.05} if sensor == RADAR else {}
    )
    return model(values, X=x, Z={"size": 2, "parents": ["X"], "cpd": sensor})


def textbook_tracker(dt=0.25, q=0.1, r=0.3, b=0.05):
    move = np.kron([[1, dt], [0, 1]], np.eye(2))
    drift = q * np.kron([[dt**3 / 3, dt**2 / 2], [dt**2 / 2, dt]], np.eye(2))

    def look(x, _):
        return np.array([np.sqrt(x[0] ** 2 + x[1] ** 2), atan2(x[1], x[0])])

    spread, noise = np.diag([1, 1, 0.25, 0.25]), np.diag([r**2, b**2])
    return Textbook([-10, 1, 0, -1], spread, lambda x, _: move @ x, drift, look, noise, (1,))


def radar_readings(steps=24, gaps=True):
    rng, x, y = np.random.default_rng(0), np.full(steps, -10.0), 1 - np.arange(steps) / 4
    bearings = np.angle(np.exp(1j * (np.arctan2(y, x) + rng.normal(0, 0.05, steps))))
    readings = np.column_stack([np.hypot(x, y) + rng.normal(0, 0.3, steps), bearings])
    if gaps:
        readings[3, 0] = readings[6, 1] = readings[8] = np.nan
    return readings


def network(size, sensors=3, seed=0):
    """A dense model, with a tanh in its transition and correlated sensors; and its twin."""
    rng = np.random.default_rng(seed)

    def covariance(count):
        root = rng.normal(size=(count, count))
        return np.round(root @ root.T / count + np.eye(count) / 2, 3)

    values = {"A": rng.normal(0, 0.5 / size**0.5, (size, size)), "C": rng.normal(size=(sensors, size))}
    values |= {"Q": covariance(size), "R": covariance(sensors), "m": rng.normal(size=size), "a": 0.4}
    move = "MultivariateNormal(A @ X[t-1] + a*tanh(X[t-1]), Q)"
    x = {"size": size, "parents": ["X[t-1]"], "initial": "Normal(m, 1)", "cpd": move}
    z = {"size": sensors, "parents": ["X"], "cpd": "MultivariateNormal(C @ X + sin(X[0]), R)"}

    def twin(A, C, Q, R, m, a):
        return Textbook(
            m, np.eye(size), lambda x, _: A @ x + a * np.tanh(x), Q, lambda x, _: C @ x + np.sin(x[0]), R
        )

    return model(values, X=x, Z=z), values, twin


def walk(cpd="Normal(a*X[t-1], q)", **keys):
    return {"parents": ["X[t-1]"], "cpd": cpd, **(keys or {"initial": "Normal(1, 2)"})}


SENSOR = {"parents": ["X"], "cpd": "Normal(X, r)"}
LINEAR = {
    "prior": {"X": walk(prior="Normal(a, r)"), "Y": SENSOR},
    "stationary lags": {
        "X": walk("Normal(a*X[t-1] - X[t-2]/4 + 1, q)", initial="stationary")
        | {"parents": ["X[t-1]", "X[t-2]"]},
        "Y": SENSOR,
    },
    "initial lags": {
        "X": walk("Normal(a*X[t-1] - X[t-3]/4, q)") | {"parents": ["X[t-1]", "X[t-3]"]},
        "Y": SENSOR,
    },
    "generations, one without noise": {
        "X": walk(),
        "B": {"parents": ["X"], "cpd": "Normal(3*a*X + 1, 0)"},
        "C": {"parents": ["B", "C[t-1]"], "initial": "Normal(B, 1)", "cpd": "Normal(C[t-1]/2 + B, q)"},
        "Y": {"parents": ["C", "X[t-1]"], "initial": "Normal(C, 1)", "cpd": "Normal(C - X[t-1], r)"},
        "Leaf": {"parents": ["C[t-2]"], "initial": "Normal(0, 1)", "cpd": "Normal(2*C[t-2], 1)"},
    },
    "an observed parent": {
        "X": walk(),
        "Y": {"parents": ["X", "Y[t-1]"], "initial": "given", "cpd": "Normal(X + a*Y[t-1], r)"},
    },
    "a sensor without noise": {"X": walk(), "Y": {"parents": ["X"], "cpd": "Normal(r*X, 0)"}},
    "finite parents": {
        "S": {"states": [-1, 2], "cpd": ["a", "1 - a"]},
        "H": {"states": 2, "parents": ["S"], "cpd": [[0.5, 0.5], [0.1, 0.9]]},
        "X": walk("Normal(a*X[t-1] + S, q)") | {"parents": ["X[t-1]", "S"]},
        "Y": {"parents": ["X", "S"], "cpd": ["Normal(X, r)", "Normal(2*X, q)"]},
    },
    "static": {"X": {"cpd": "Normal(a, q)"}, "Y": SENSOR},
}
