"""Claims, proved or refuted. `search` proposes steps, and `checker` alone decides.

Start at `prover`. `closed_forms` evaluates and normalises, `networks` (with `parents`) proves each CPD valid,
and `certificates` saves and verifies. `texts` and `spellings` prepare a claim's text, and `as_typed` tests
each verdict numerically.
"""

from symbcpd.proof.certificates import certificate, verified
from symbcpd.proof.checker.proofs import PROVED, REFUTED, UNDECIDED, CertificateError, ProofRecord
from symbcpd.proof.checker.steps import ProofStep
from symbcpd.proof.closed_forms import ProvedCoefficient, ProvedValue, evaluate, normalise
from symbcpd.proof.prover import ClaimError, prove

__all__ = [
    "PROVED",
    "REFUTED",
    "UNDECIDED",
    "CertificateError",
    "ClaimError",
    "ProofRecord",
    "ProofStep",
    "ProvedCoefficient",
    "ProvedValue",
    "certificate",
    "evaluate",
    "normalise",
    "prove",
    "verified",
]
