"""Every divergence between every two scalar families on one kind of support, against mpmath, at 30 digits.

Each case has parameters of its own, and runs once, after other cases have warmed the process. The reference
is `tests/oracles/measures.py`. Run `python benchmarks/measures.py [--seed N] [--every N]`.
"""

import argparse
import sys
import time
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.oracles.measures import inf
from tests.searches.measures import KINDS, MEASURES, cases

BLOCK = 30  # the two sides take turns, so that a change in the machine's load falls on both


def timed(function):
    start = time.process_time()
    return function(), time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--every", type=int, default=1, help="take only one case in so many")
    args = parser.parse_args()
    for case in list(cases(-1))[::11]:
        case.ours()
    rows, chosen = [], list(cases(args.seed))[:: args.every]
    for start in range(0, len(chosen), BLOCK):
        block = chosen[start : start + BLOCK]
        results, references = [timed(case.ours) for case in block], [timed(case.reference) for case in block]
        for case, (found, ours), (truth, theirs) in zip(block, results, references, strict=True):
            if fault := case.fault(found, truth):
                print(fault)
            rows.append((case, truth < inf, bool(fault), ours, theirs))
    print(
        f"{len(rows)} cases, {sum(not row[1] for row in rows)} infinite, {sum(row[2] for row in rows)} wrong"
    )
    finite = [row for row in rows if row[1]]
    groups = {"all": rows, "finite": finite}
    groups |= {kind: [row for row in finite if row[0].kind == kind] for kind in KINDS}
    groups |= {
        " ".join(filter(None, each)): [row for row in finite if row[0][1:3] == each] for each in MEASURES
    }
    print("| cases | count | median ms | mpmath | ratio |\n|---|---|---|---|---|")
    for name, group in (each for each in groups.items() if each[1]):
        ours, theirs = (1000 * median(row[at] for row in group) for at in (3, 4))
        print(f"| {name} | {len(group)} | {ours:.1f} | {theirs:.1f} | {theirs / ours:.1f}x |")


if __name__ == "__main__":
    main()
