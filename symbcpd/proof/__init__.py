"""Claims, proved or refuted. `search` proposes steps, and `checker` alone decides.

Start at `prover`. `closed_forms` evaluates and normalises, and `networks` (with `parents`) proves each CPD
valid. `records` holds a proof, with `expressions` for its formulas in SymPy, and `certificates` verifies one
that was saved. `texts` prepares a claim's text; `as_typed` tests each verdict.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from symbcpd.proof.checker.proofs import CertificateError
    from symbcpd.proof.closed_forms import evaluate, normalise
    from symbcpd.proof.prover import prove
    from symbcpd.proof.records import ProofRecord, certificate, verified

# Loaded on first use, so that the checker can run without SymPy.
_HOMES = {"CertificateError": "checker.proofs", "prove": "prover"}
_HOMES |= dict.fromkeys(("evaluate", "normalise"), "closed_forms")
_HOMES |= dict.fromkeys(("ProofRecord", "certificate", "verified"), "records")
__all__ = ["CertificateError", "ProofRecord", "certificate", "evaluate", "normalise", "prove", "verified"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'symbcpd.proof' has no attribute {name!r}")
    return getattr(import_module(f"symbcpd.proof.{_HOMES[name]}"), name)
