"""The CPU time of a log-likelihood for each of many unconnected chains. It must not grow with their count."""

import time

import numpy as np

import symbcpd as sc

STEPS = 100
CHAINS = {
    "finite": lambda name: {"states": 3, "cpd": [[0.8, 0.1, 0.1], [0.1, 0.8, 0.1], [0.2, 0.2, 0.6]]},
    "Gaussian": lambda name: {"cpd": f"Normal(0.8*{name}[t-1], 1)"},
}


def seconds(kind: str, count: int) -> list[float]:
    """For each chain: to read the model, for the first call, and for the second."""
    nodes, rng = {}, np.random.default_rng(0)
    for at in range(count):
        nodes[f"S{at}"] = {"parents": [f"S{at}[t-1]"], "initial": "stationary"} | CHAINS[kind](f"S{at}")
        nodes[f"Y{at}"] = {"parents": [f"S{at}"], "cpd": f"Normal(S{at} + {rng.uniform():.4f}, 1)"}
    data, clock = {f"Y{at}": rng.normal(size=STEPS) for at in range(count)}, [time.process_time()]
    model = sc.Model.from_dict({"nodes": nodes})
    for _ in range(2):
        clock.append(time.process_time())
        model.loglik(data)
    return list(np.diff([*clock, time.process_time()]) / count)


if __name__ == "__main__":
    print("| Chains | Count | Reading, ms a chain | First call | Second call |\n|---|---|---|---|---|")
    for kind in CHAINS:
        seconds(kind, 10)  # imports
        for count in (100, 1000):
            print(
                f"| {kind} | {count:,} |",
                " | ".join(f"{1e3 * each:.2g}" for each in seconds(kind, count)),
                "|",
            )
