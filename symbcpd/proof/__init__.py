"""Claims, proved or refuted. `search` proposes steps, and `checker` alone decides.

Start at `prover`. `closed_forms` evaluates and normalises, `networks` (with `parents`) proves each CPD valid,
and `certificates` saves and verifies. `texts` prepares a claim's text; `as_typed` tests each verdict.
"""

from symbcpd.proof.certificates import certificate, verified
from symbcpd.proof.checker.proofs import CertificateError, ProofRecord
from symbcpd.proof.closed_forms import evaluate, normalise
from symbcpd.proof.prover import prove

__all__ = ["CertificateError", "ProofRecord", "certificate", "evaluate", "normalise", "prove", "verified"]
