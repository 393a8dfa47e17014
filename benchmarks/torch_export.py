"""Time the torch export's value and gradient against the forward algorithm as a plain PyTorch loop.

    python benchmarks/torch_export.py

The emissions are log-likelihoods, as from a neural network; the gradient is in those and in the transitions.
"""

import runpy
import sys
import tempfile

import numpy as np
import torch
from timing import least_time

import symbcpd as sc


def plain(logs: torch.Tensor, transition: torch.Tensor) -> torch.Tensor:
    alpha, log_transition = logs[0] - np.log(len(transition)), transition.log()
    for row in logs[1:]:
        alpha = torch.logsumexp(alpha[:, None] + log_transition, 0) + row
    return torch.logsumexp(alpha, 0)


def compare(states: int, steps: int) -> str:
    rng = np.random.default_rng(0)
    table = rng.dirichlet(np.ones(states), states) / 2 + np.eye(states) / 2
    chain = {"states": states, "parents": ["S[t-1]"], "initial": np.full(states, 1 / states), "cpd": table}
    with tempfile.TemporaryDirectory() as folder:
        (path,) = (
            sc.Model.from_dict({"nodes": {"S": chain}}).compile(likelihoods=["S"]).export("torch", folder)
        )
        loglik = runpy.run_path(str(path))["loglik"]
    given = [torch.tensor(x, requires_grad=True) for x in (-rng.exponential(2, (steps, states)), table)]

    def ours() -> tuple[torch.Tensor, ...]:
        return torch.autograd.grad(loglik({"S": given[0]}, {"S.cpd": given[1]}), given)

    def peer() -> tuple[torch.Tensor, ...]:
        return torch.autograd.grad(plain(*given), given)

    if not all(map(torch.allclose, ours(), peer())):
        sys.exit("the gradients differ")
    mine, theirs = (least_time(each, 5) * 1e6 / steps for each in (ours, peer))
    return f"| {states} | {steps:,} | {mine:.1f} | {theirs:.0f} | {theirs / mine:.1f}× |"


if __name__ == "__main__":
    torch.set_num_threads(1)
    print("| States | Steps | µs a step | The loop's | Speed-up |\n|--:|--:|--:|--:|--:|")
    for size in ((3, 100), (3, 1000), (8, 1000), (8, 10_000), (32, 1000), (128, 1000)):
        print(compare(*size), flush=True)
