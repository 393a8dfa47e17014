"""`verify`, which imports the checker and no SymPy."""

import os
from pathlib import Path

from symbcpd.api.arguments import checked
from symbcpd.errors import located
from symbcpd.progress import waiting
from symbcpd.proof import certificates
from symbcpd.proof.certificates import MAX_BYTES, DamagedCertificateError
from symbcpd.proof.checker.proofs import CheckedProof


@checked
@waiting("Checking")
def verify(path: str | os.PathLike[str]) -> bool:
    """True if a certificate's steps show its verdict on its claim; otherwise an error naming the step.

    A refutation verifies too: `load_proof` says what a certificate claims.
    """
    checked_file(path)
    return True


def checked_file(path: str | os.PathLike[str]) -> CheckedProof:
    if not isinstance(path, str | os.PathLike):
        raise DamagedCertificateError(
            "a certificate is read from a path. Write it with the proof's save() first."
        )
    with located(os.fspath(path)):
        try:
            with Path(path).expanduser().open("rb") as file:
                content = file.read(MAX_BYTES + 1)
        except (OSError, ValueError, RuntimeError) as error:
            cause = getattr(error, "strerror", None) or error
            raise DamagedCertificateError(f"cannot read the file ({cause}). Check its path.") from None
        return certificates.checked(content)
