"""Claims, proved or refuted. `search` proposes steps, and `checker` alone decides."""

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
