"""What is done with each input. Anything but `sc.Error` that comes out of it is a finding."""

import warnings
from contextlib import suppress

import symbcpd as sc
from symbcpd.proof.clock import OutOfTime, within
from symbcpd.proof.expressions import read
from symbcpd.symbolic.reader import parse
from symbcpd.symbolic.writing import write

PARAMETERS = {"a": 2, "u": {}, "v": [1, 2], "M": [[2, 1], [1, 2]]}
PARENTS = {
    "A": {"states": ["a", "b"], "cpd": [0.5, 0.5]},
    "N": {"states": [1, 3], "cpd": [0.5, 0.5]},
    "C": {"input": True},
    "V": {"input": True, "size": 2},
    "K": {"cpd": "Poisson(1)"},
}


def is_accepted(reader, content, folder):
    """`reader` is "formula", "node", or the suffix of a file, which is written in `folder`."""
    with suppress(sc.Error), warnings.catch_warnings(action="ignore"):
        _read(reader, content, folder)
        return True
    return False


def _read(reader, content, folder):
    if reader == "formula":
        with suppress(sc.Error, OutOfTime):
            within(1, lambda: read(content))  # as a claim is read
        return write(parse(content))
    if reader == "node":
        nodes = PARENTS | {"X": {"parents": list(PARENTS)} | content}
        model = sc.Model.from_dict({"parameters": PARAMETERS, "nodes": nodes})
        model.save(folder / "saved.toml")
        return model["X"].cpd
    path = folder / f"input{reader}"
    path.write_bytes(content)
    return sc.verify(path) if reader == ".json" else sc.load(path)
