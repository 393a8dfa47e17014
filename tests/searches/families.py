"""Each family's log-density and gradient at seeded points, extremes included, on each backend and export.

Run: python -m tests.searches.families COUNT [NAME ...]. The reference is mpmath. A log-density is right if
it has 11 digits and a derivative if it has 9, or if it is within what a few roundings of its inputs change.
A typed formula whose terms cancel has what the manual promises of those: 9 digits, or NaN from an export.
"""

import importlib.util
import re
import runpy
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np

import symbcpd as sc
from symbcpd.export.targets import target_names
from symbcpd.network.distributions.families import FAMILIES
from tests.oracles import families as oracle
from tests.oracles.families import mp
from tests.oracles.typed import TYPED

RUNNERS = ("numpy", "native", *(f"{target} export" for target in target_names()))
NAMES = (*oracle.LOG_DENSITY, *(f"Truncated {name}" for name in oracle.TAILS), *TYPED)
VECTORS = {
    "Dirichlet": "Dirichlet([{}, {}, {}])",
    "Multinomial": "Multinomial({}, [{}, {}, {}])",
    "MultivariateT": "MultivariateT([{0}, {1}], [[{2}, {4}], [{4}, {3}]], {5})",
}
_WHOLE = {"Binomial": 1, "BetaBinomial": 1, "Hypergeometric": 3, "Multinomial": 4}  # leading fixed arguments
_ROUNDINGS = 4 * 2.0**-52


class Trial:
    """A node whose arguments are inputs, at `count` points. A free one may be times a parameter of 1."""

    def __init__(self, name, count):
        *words, self.family = name.split()
        self.typed, truncated = TYPED.get(name), words == ["Truncated"]
        points = oracle.Points(0, mild=truncated)
        if self.typed:
            drawn = (self.typed.arguments(points) for _ in range(count))
            self.points = [(value(), arguments) for arguments, value in drawn]
            self.truth, self.is_count, fixed = self.typed.log_density, self.typed.is_count, self.typed.fixed
        else:
            draw = points.truncated_point if truncated else points.point
            self.points = [draw(self.family) for _ in range(count)]
            self.truth = oracle.truncated(self.family) if truncated else oracle.LOG_DENSITY[self.family]
            self.is_count, fixed = self.family in (*oracle.COUNTS, "Multinomial"), _WHOLE.get(self.family, 0)
        self.cancels = bool(self.typed and self.typed.cancels)
        self.values = np.array([value for value, _ in self.points])
        self.arguments = np.array([np.hstack(arguments) for _, arguments in self.points])
        self.free = range(fixed, self.arguments.shape[1] - 2 * truncated)
        self.data = {"Y": self.values, **{f"U{at}": column for at, column in enumerate(self.arguments.T)}}

    def model(self, is_scaled=False):
        inputs = [name for name in self.data if name != "Y"]
        parts = [f"s{at}*{name}" if is_scaled and at in self.free else name for at, name in enumerate(inputs)]
        if self.typed:
            cpd = self.typed.cpd.format(*(f"({part})" for part in parts))
        elif self.family in VECTORS:
            cpd = VECTORS[self.family].format(*parts)
        else:
            names = FAMILIES[self.family].parameters
            cpd = f"{self.family}({', '.join(map('{}={}'.format, names, parts))})"
            cpd = f"Truncated({cpd}, {parts[-2]}, {parts[-1]})" if len(parts) > len(names) else cpd
        nodes = {**{name: {"input": True} for name in inputs}, "Y": {"parents": inputs, "cpd": cpd}}
        parameters = {f"s{at}": 1 for at in self.free if is_scaled}
        with mock.patch("symbcpd.divergence.densities.check_network"):  # it would try a Mass's inputs at -1
            return sc.Model.from_dict({"parameters": parameters, "nodes": nodes})

    def log_densities(self, runner):
        """With NaN for a point that is refused."""
        if not runner.endswith("export"):
            return self._by_row(self.model().compile(backend=runner).loglik, np.nan)
        with tempfile.TemporaryDirectory() as folder:
            paths = self.model()["Y"].export(target := runner.split()[0], folder, name="m")
            if target == "c":
                return self._in_c(Path(folder), "LOG_DENSITY", "m_log_density(&model, 1, {}, found, work)", 1)
            exported = runpy.run_path(str(paths[0]))
            exported["self_test"]()
            try:
                return np.asarray(exported["log_density"](self.data))
            except ValueError:
                return self._by_row(lambda row: float(exported["log_density"](row)[0]), np.nan)

    def gradients(self, runner):
        """At each point, the derivative in the log of each free argument."""
        model, blank = self.model(is_scaled=True), [np.nan] * len(self.free)
        if not runner.endswith("export"):
            kernel = model.compile(backend=runner)
            return self._by_row(lambda row: list(dict(kernel.gradient(row)).values()), blank)
        with tempfile.TemporaryDirectory() as folder:
            target, names = runner.split()[0], [f"s{at}" for at in self.free]
            paths = model.compile().export(target, folder, name="m", functions=["gradient"])
            if target == "c":
                call = "m_gradient(&model, 1, {}, (m_parameters *) found, work)"
                return self._in_c(Path(folder), "GRADIENT", call, len(names)).reshape(-1, len(names))
            gradient = runpy.run_path(str(paths[0]))["gradient"]
            return self._by_row(lambda row: [*map(float, map(gradient(row)[1].get, names))], blank)

    def may_refuse(self, runner, found):
        return self.cancels and runner.endswith("export") and np.isnan(found)

    def _by_row(self, function, blank):
        found = []
        for at in range(len(self.values)):
            try:
                found.append(function({name: column[at : at + 1] for name, column in self.data.items()}))
            except (sc.Error, ValueError):
                found.append(blank)
        return np.array(found)

    def _in_c(self, folder, macro, call, size):
        """What `call` puts in `found` for each row, where {} stands for the row's columns."""
        columns = [
            self.data[name]
            for name in re.findall(r"^ \*     (\w+?)_?: ", (folder / "m.h").read_text(), re.M)
            if name in self.data
        ]
        rows = np.column_stack(columns)
        rows.tofile(folder / "data")
        starts = np.cumsum([0, *(each[0].size for each in columns)])
        (folder / "main.c").write_text(f"""#include <stdio.h>
            #include "m.h"
            static double row[{starts[-1]}], found[{size}], work[M_{macro}_WORK(1) + 1];
            static m_model model;
            int main(void) {{
                FILE *data = fopen("data", "rb");
                m_prepare(&model, &m_defaults);
                while (fread(row, sizeof row, 1, data)) {{
                    {call.format(", ".join(f"row + {at}" for at in starts[:-1]))};
                    fwrite(found, sizeof found, 1, stdout);
                }}
            }}""")
        subprocess.run(["cc", "main.c", "m.c", "-lm"], cwd=folder, check=True)
        return np.frombuffer(subprocess.run(["./a.out"], cwd=folder, check=True, capture_output=True).stdout)


class Reference:
    """The truth at one point of a trial. A slope is the derivative in the log of an input."""

    def __init__(self, trial, at):
        value, arguments = trial.points[at]
        self.parts, self.truth = (value, *arguments), trial.truth
        self.flat = np.hstack(self.parts).tolist()
        self.free = [np.size(value) + each for each in trial.free]
        self.error = 2e-9 if trial.cancels else 1e-11
        is_exact = trial.is_count and not trial.cancels
        self.rounded = [at for at, x in enumerate(self.flat) if not (is_exact and x == int(x))]
        self.rounded += [at for at in self.free if at not in self.rounded]
        # A LogNormal reads its values through their logs, and those are what floats round.
        self.rounding = _ROUNDINGS * (1 + abs(np.log(value)) if trial.family == "LogNormal" else 1)
        mp.dps = oracle.digits_for(self.flat) + 30  # for its methods too
        self.value = self._at()
        self.slopes = {place: self._slope(place, self.value) for place in self.rounded}

    @property
    def has_gradient(self):
        """Whether the derivatives in the arguments themselves are within the range of floats."""
        sizes = (self.slopes[at] / self.flat[at] for at in self.free if self.flat[at])
        return all(abs(each) < 1e300 for each in (self.value, *sizes))

    def _at(self, *changes):
        numbers = np.array(list(map(mp.mpf, self.flat)))
        for place, change in changes:
            numbers[place] *= 1 + mp.mpf(change)
        split = np.split(numbers, np.cumsum([np.size(each) for each in self.parts])[:-1])
        return self.truth(
            *(list(x) if np.ndim(part) else x[0] for x, part in zip(split, self.parts, strict=True))
        )

    def _slope(self, place, value, *changes):
        return (self._at(*changes, (place, 1e-40)) - value) / 1e-40

    def allows_value(self, found):
        slack = self.rounding * sum(map(abs, self.slopes.values())) + self.error * max(1, abs(self.value))
        return found == float(self.value) or abs(found - self.value) <= slack

    def allows_slope(self, found, place):
        right = self.slopes[place]
        if (
            found == float(right)
            or (excess := abs(found - right) - 100 * self.error * max(1, abs(right))) <= 0
        ):
            return True
        moves = [(each, self.rounding) for each in self.rounded]
        return excess <= sum(abs(self._slope(place, self._at(move), move) - right) for move in moves)


def is_available(runner):
    target = runner.split()[0]
    return shutil.which("cc") if target == "c" else target == "native" or importlib.util.find_spec(target)


def faults(name, count, runners=RUNNERS):
    """Each wrong result: what gave it, the point, the result and the right one."""
    trial = Trial(name, count)
    runners = list(filter(is_available, runners))
    found = {runner: trial.log_densities(runner) for runner in runners}
    gradients = {runner: trial.gradients(runner) for runner in runners if len(trial.free)}
    for at, point in enumerate(trial.points):
        right = Reference(trial, at)
        for runner, values in found.items():
            if not (trial.may_refuse(runner, values[at]) or right.allows_value(values[at])):
                yield runner, point, values[at], float(right.value)
        for runner, slopes in gradients.items() if right.has_gradient else ():
            for slope, place in zip(slopes[at], right.free, strict=True):
                if not (trial.may_refuse(runner, slope) or right.allows_slope(slope, place)):
                    yield f"{runner} gradient {place}", point, slope, float(right.slopes[place])


if __name__ == "__main__":
    if importlib.util.find_spec("jax"):
        importlib.import_module("jax").config.update("jax_enable_x64", True)
    for name in sys.argv[2:] or NAMES:
        wrong = list(faults(name, int(sys.argv[1])))
        print(f"{name}: {len(wrong)} wrong", *wrong[:5], sep="\n    ", flush=True)
