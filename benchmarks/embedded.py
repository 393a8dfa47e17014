"""The exported step of a tracker with 4 states and 2 sensors, beside a textbook dense step in C.

    python benchmarks/embedded.py [--flags="-O2" ...] [--steps N]

Both filter the same readings, and give the mean, the covariance and the log-likelihood in each step. A time
is the least processor time of several runs. Sizes are for a Cortex-M4, if gcc-arm-none-eabi is installed.
"""

import argparse
import shutil
import subprocess
import tempfile
from itertools import product
from pathlib import Path

import symbcpd as sc

MOVE = "[X[t-1][0] + dt*X[t-1][2], X[t-1][1] + dt*X[t-1][3], X[t-1][2], X[t-1][3]]"
DRIFT = "q*[[dt^3/3, 0, dt^2/2, 0], [0, dt^3/3, 0, dt^2/2], [dt^2/2, 0, dt, 0], [0, dt^2/2, 0, dt]]"
SENSORS = {
    "linear": ("Normal([X[0], X[1]], [r, b])", None),
    "range-bearing": ("Normal([sqrt(X[0]^2 + X[1]^2), atan2(X[1], X[0])], [r, b])", "ekf"),
}
CORTEX_M4 = (
    "arm-none-eabi-gcc -Os -mcpu=cortex-m4 -mthumb -mfloat-abi=hard -mfpu=fpv4-sp-d16 -fstack-usage -c"
)
TEXTBOOK_HEADER = """
typedef struct { real F[4][4], Q[4][4], H[2][4], R[2][2], x[4], P[4][4], loglik; int steps; } textbook;
real textbook_step(textbook *f, const real *z);
"""
TEXTBOOK = """
#include <math.h>
#include "textbook.h"
#define FOR(i, n) for (int i = 0; i < n; i++)
#define F(name) _Generic((real)0, float: name##f, double: name)
real textbook_step(textbook *f, const real *z)
{
    const real turn = 6.283185307179586, half = 0.5;
    real x[4] = {0}, FP[4][4] = {{0}}, PH[4][2] = {{0}}, S[2][2], K[4][2], e[2];
    if (f->steps++) {
        FOR(i, 4) FOR(k, 4) x[i] += f->F[i][k] * f->x[k];
        FOR(i, 4) f->x[i] = x[i];
        FOR(i, 4) FOR(k, 4) FOR(j, 4) FP[i][j] += f->F[i][k] * f->P[k][j];
        FOR(i, 4) FOR(j, 4) {
            real sum = f->Q[i][j];
            FOR(k, 4) sum += FP[i][k] * f->F[j][k];
            f->P[i][j] = sum;
        }
    }
#if RADAR
    const real square = f->x[0] * f->x[0] + f->x[1] * f->x[1], range = F(sqrt)(square);
    f->H[0][0] = f->x[0] / range, f->H[0][1] = f->x[1] / range;
    f->H[1][0] = -f->x[1] / square, f->H[1][1] = f->x[0] / square;
    e[0] = z[0] - range, e[1] = z[1] - F(atan2)(f->x[1], f->x[0]);
    e[1] -= turn * F(floor)(e[1] / turn + half);
#else
    FOR(i, 2) {
        e[i] = z[i];
        FOR(k, 4) e[i] -= f->H[i][k] * f->x[k];
    }
#endif
    FOR(i, 4) FOR(j, 2) FOR(k, 4) PH[i][j] += f->P[i][k] * f->H[j][k];
    FOR(i, 2) FOR(j, 2) {
        S[i][j] = f->R[i][j];
        FOR(k, 4) S[i][j] += f->H[i][k] * PH[k][j];
    }
    const real det = S[0][0] * S[1][1] - S[0][1] * S[1][0], d = 1 / det;
    const real inverse[2][2] = {{d * S[1][1], -d * S[0][1]}, {-d * S[1][0], d * S[0][0]}};
    FOR(i, 4) FOR(j, 2) K[i][j] = PH[i][0] * inverse[0][j] + PH[i][1] * inverse[1][j];
    FOR(i, 4) f->x[i] += K[i][0] * e[0] + K[i][1] * e[1];
    FOR(i, 4) FOR(j, 4) FP[i][j] = f->P[i][j] - K[i][0] * PH[j][0] - K[i][1] * PH[j][1];
    FOR(i, 4) FOR(j, 4) f->P[i][j] = half * (FP[i][j] + FP[j][i]);
    FOR(i, 2) FOR(j, 2) f->loglik -= half * e[i] * inverse[i][j] * e[j];
    return f->loglik -= half * F(log)(turn * turn * det);
}
"""
RACE = """
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include "textbook.h"
#include "track.h"
static real z[STEPS][2], work[TRACK_STEP_WORK + 1];
int main(void)
{
    const real dt = 0.1, q = 0.5, a = q * dt * dt * dt / 3, b = q * dt * dt / 2, c = q * dt;
    double best[2] = {1e9, 1e9};
    track_model model;
    track_prepare(&model, &track_defaults);
    for (int t = 0; t < STEPS; t++) {
        const double x = 10 + 5 * sin(t / 200.0), y = 10 + 30 * sin(t / 300.0);
        z[t][0] = (RADAR ? hypot(x, y) : x) + 0.9 * (rand() / (double)RAND_MAX - 0.5);
        z[t][1] = (RADAR ? atan2(y, x) : y) + 0.06 * (rand() / (double)RAND_MAX - 0.5);
    }
    for (int round = 0; round < 15; round++) {
        textbook f = {{{1, 0, dt, 0}, {0, 1, 0, dt}, {0, 0, 1, 0}, {0, 0, 0, 1}},
                      {{a, 0, b, 0}, {0, a, 0, b}, {b, 0, c, 0}, {0, b, 0, c}},
                      {{1, 0, 0, 0}, {0, 1, 0, 0}}, {{0.09, 0}, {0, 0.0004}},
                      {10, 10, 0, 0}, {{9, 0, 0, 0}, {0, 9, 0, 0}, {0, 0, 1, 0}, {0, 0, 0, 1}}, 0, 0};
        track_state state = {0};
        real mean[4], covariance[16];
        const clock_t start = clock();
        for (int t = 0; t < STEPS; t++) track_step(&model, &state, z[t], mean, covariance, work);
        const clock_t middle = clock();
        for (int t = 0; t < STEPS; t++) textbook_step(&f, z[t]);
        best[1] = fmin(best[1], clock() - middle), best[0] = fmin(best[0], middle - start);
        if (!(fabs(mean[0] - f.x[0]) < 1e-3 && fabs(covariance[0] / f.P[0][0] - 1) < 1e-3)) return 1;
    }
    printf("%g %g\\n", best[0] * 1e9 / CLOCKS_PER_SEC / STEPS, best[1] * 1e9 / CLOCKS_PER_SEC / STEPS);
}
"""


def tracker(sensor: str) -> sc.Model:
    x = {"size": 4, "parents": ["X[t-1]"], "initial": "Normal([10, 10, 0, 0], [3, 3, 1, 1])"}
    nodes = {
        "X": x | {"cpd": f"MultivariateNormal({MOVE}, {DRIFT})"},
        "Z": {"size": 2, "parents": ["X"], "cpd": sensor},
    }
    return sc.Model.from_dict({"parameters": {"dt": 0.1, "q": 0.5, "r": 0.3, "b": 0.02}, "nodes": nodes})


def run(command: str, folder: Path) -> str:
    return subprocess.run(command.split(), cwd=folder, check=True, capture_output=True, text=True).stdout


def on_the_device(name: str, options: str, folder: Path) -> str:
    """The bytes of flash, for all of the file, and the most stack that one of its functions takes."""
    run(f"{CORTEX_M4} {options} {name}.c", folder)
    text, data = map(int, run(f"arm-none-eabi-size {name}.o", folder).splitlines()[1].split()[:2])
    stack = max(int(line.split()[-2]) for line in (folder / f"{name}.su").read_text().splitlines())
    return f"{text + data} / {stack}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--flags", action="append", help="for cc (default: -O2, and -O3 -march=native)")
    parser.add_argument("--steps", type=int, default=50_000)
    arguments = parser.parse_args()
    flags = arguments.flags or ["-O2", "-O3 -march=native"]
    print(f"| sensor | type | lines | {' | '.join(flags)} | flash / stack | the textbook's |")
    print(f"|---|---|{'--:|' * (3 + len(flags))}")
    for (name, (sensor, method)), (dtype, real) in product(
        SENSORS.items(), (("float64", "double"), ("float32", "float"))
    ):
        with tempfile.TemporaryDirectory() as place:
            folder, options = (
                Path(place),
                f"-Dreal={real} -DRADAR={method is not None:d} -DSTEPS={arguments.steps}",
            )
            kernel = tracker(sensor).compile(["Z"], method=method)
            source = kernel.export("c", folder, name="track", functions=["step"], dtype=dtype)[1]
            for file, text in (("textbook.h", TEXTBOOK_HEADER), ("textbook.c", TEXTBOOK), ("race.c", RACE)):
                (folder / file).write_text(text)
            cells = [name, dtype, str(source.read_text().count("\n"))]
            for each in flags:
                run(f"cc {each} {options} race.c textbook.c track.c -lm", folder)
                ours, theirs = map(float, run("./a.out", folder).split())
                cells.append(f"{theirs / ours:.2f}× ({ours:.0f})")
            has_size = real == "float" and shutil.which(CORTEX_M4.split()[0])
            cells += [
                on_the_device(each, options, folder) if has_size else "" for each in ("track", "textbook")
            ]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
