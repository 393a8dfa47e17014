"""Random programs, so that the rewrites meet in ways that nobody thought of."""

import random

import numpy as np
import pytest
import sympy as sp

from symbcpd.kernels.ir.program import Axis, Let, Program, Scan, Tensor, When, constant, missing, t, where
from symbcpd.kernels.ir.tensors import axes_of
from symbcpd.kernels.llvm.native import NativeRunner
from symbcpd.kernels.runners import prepare


class Writer:
    """Writes programs whose values stay moderate, and whose choices do not turn on rounding."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        sizes = self.random.choice([(2, 2, 2, 2, 2, 4), (1, 2, 3, 4), (3, 5, 8, 2), (7, 18), (2, 67), (4, 4)])
        self.axes = [Axis(f"i{at}", size) for at, size in enumerate(sizes)]
        self.made, self.scopes = 0, [self.scope() for _ in range(3)]
        self.parameters = [self.tensor() for _ in range(3)]
        self.states = [self.tensor() for _ in range(2)]
        self.y, self.n = self.tensor(rows=True), Tensor("n", integer=True, rows=True)

    def scope(self):
        return self.random.sample(self.axes, self.random.randint(0, len(self.axes)))

    def tensor(self, scope=None, **options):
        self.made += 1
        scope = self.random.choice(self.scopes) if scope is None else scope
        return Tensor(f"x{self.made}", [axis.size for axis in scope], **options)

    def axes_for(self, tensor):
        axes = self.random.sample(self.axes, len(self.axes)) if self.random.random() < 0.3 else [*self.axes]
        return [axes.pop([axis.size for axis in axes].index(size)) for size in tensor.shape]

    def entry(self, known):
        tensor, pick = self.random.choice(known[-3:] + known), self.random.random
        index = self.axes_for(tensor)
        for at, axis in enumerate(index):
            if pick() < 0.15:
                table = constant(f"order{axis.name}", np.arange(axis.size)[::-1])
                index[at] = self.random.choice([self.n[t], axis + 1, 0, table[axis], self.n[t - 1] + axis])
        if not tensor.rows:
            return tensor[*index]
        entry = tensor[t + self.random.choice([0, 0, -1, 2]), *index]
        return where(missing(entry), 1, entry)

    def formula(self, known):
        a, b, c = (self.entry(known) for _ in range(3))
        choice = where(self.n[t] < 1, a, b)
        return self.random.choice([a, a, a * b, a * b - c, sp.exp(-(a**2)) * b, sp.log(1 + a**2) + c, choice])

    def let(self, known, tensor=None):
        """A statement; without `tensor`, one that makes a new tensor known."""
        expr = self.formula(known)
        if tensor is None:
            axes = list(axes_of(expr))
            tensor = self.tensor(self.random.sample(axes, self.random.randint(0, len(axes))))
            tensor = self.random.choice([tensor, self.tensor()])
            known.append(tensor)
        out = tensor[*[t] * tensor.rows, *self.axes_for(tensor)]
        terms = np.prod([axis.size for axis in set(axes_of(expr)) - set(axes_of(out))], dtype=int)
        op = self.random.choice(["sum", "sum", "max", "min"])
        return Let(out, expr / terms if op == "sum" else expr, op)

    def row(self, known, out):
        known = [*known]
        body = [self.let(known) for _ in range(self.random.randint(1, 5))]
        for state in self.states:
            whole = state[*self.axes_for(state)]
            body.insert(self.random.randint(0, len(body)), Let(whole, whole))
            body.append(self.let(known, state))
            body.append(When(abs(whole) > 2, [Let(whole, sp.Max(-2, sp.Min(whole, 2)))]))
        return [*body, self.let(known, out)]

    def program(self):
        known = [*self.parameters, self.y, *self.states]
        kept, out = self.tensor(rows=True), self.tensor(rows=True)
        first = [self.row(known, kept)] * self.random.randint(0, 2)
        body = [
            Scan(self.row(known, kept), self.random.random() < 0.3, first),
            Scan(self.row([*known, kept], out), self.random.random() < 0.7),
        ]
        inputs = [self.y, self.n, *self.states]
        return Program(parameters=self.parameters, inputs=inputs, body=body, outputs=[out, self.states[0]])


@pytest.mark.parametrize("seed", range(8))
def test_native_code_agrees_with_numpy(seed, monkeypatch):
    if seed == 1:
        monkeypatch.setattr("symbcpd.kernels.llvm.jit.Processor.fuses", False)
    program, rng = Writer(seed).program(), np.random.default_rng(seed)
    lengths = rng.integers(5, 12, 9) if seed % 3 == 0 else [19, 0, 1]
    parameters = {each.name: rng.uniform(-1, 1, each.shape) for each in program.parameters}
    inputs = {
        each.name: rng.uniform(-1, 1, (sum(lengths) if each.rows else len(lengths), *each.shape))
        for each in program.inputs
    }
    inputs["n"] = rng.integers(-1, 4, sum(lengths))
    expected = prepare(program, "numpy").bind(parameters)(inputs, lengths)
    runner = NativeRunner(program, int(rng.choice([1, 2, 4, 4, 4, 8])), tiered=True)
    if runner.width == 1:  # the loops of exported C
        runner.lanes = 1
    run = runner.bind(parameters)
    unoptimised = run(inputs, lengths)
    runner.optimise()
    results = run(inputs, lengths)
    for name, values in expected.items():
        assert np.isfinite(values).all()
        np.testing.assert_allclose(results[name], values, rtol=1e-8, atol=1e-10)
        np.testing.assert_array_equal(unoptimised[name], results[name])
