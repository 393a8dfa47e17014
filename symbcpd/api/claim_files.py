"""`prove_file`, and the `Proofs` that it returns."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from symbcpd.api.arguments import checked
from symbcpd.api.display import Displayed, save_document
from symbcpd.api.proofs import Proof, attempt
from symbcpd.api.results import NoResult
from symbcpd.errors import located
from symbcpd.formats.claims import read_claims
from symbcpd.formats.output import check_destination
from symbcpd.progress import waiting
from symbcpd.proof.checker.proofs import PROVED, REFUTED, UNDECIDED
from symbcpd.proof.networks import worst
from symbcpd.proof.prover import DEFAULT_SECONDS, ClaimError, attempt_at, checked_seconds
from symbcpd.proof.statements.offers import hints_from
from symbcpd.proof.statements.stating import stated
from symbcpd.report.document import Block, Section
from symbcpd.report.proofs import file_blocks
from symbcpd.symbolic.writing import unused_name


@checked
@dataclass(frozen=True, repr=False, eq=False)
class Proofs(Displayed, Mapping[str, Proof]):
    """What `prove_file` returns: the `Proof` of each claim, by name."""

    title: str
    """The file's title, or else its name."""
    proofs: Mapping[str, Proof]
    """The proofs, in the file's order."""
    expected: Mapping[str, str]
    """The verdict that the file expects of each claim."""

    @property
    def verdict(self) -> str:
        """It is "refuted" if a verdict is the opposite of the one expected; else "undecided" or "proved"."""
        others = [proof.verdict for name, proof in self.items() if proof.verdict != self.expected[name]]
        return worst([PROVED, *(UNDECIDED if verdict == UNDECIDED else REFUTED for verdict in others)])

    def blocks(self, *, steps: bool = False) -> list[Block]:
        parts = {name: (proof, proof.reading, self.expected[name]) for name, proof in self.items()}
        return file_blocks(parts, steps=steps)

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        claims = {name: proof.to_dict() | {"expected": self.expected[name]} for name, proof in self.items()}
        return {"verdict": self.verdict, "claims": claims}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write every claim with its proof, as .tex, .md, .html or .txt."""
        save_document(Section(self.title, self.blocks(steps=True)), path)

    def save_certificates(self, folder: str | os.PathLike[str]) -> None:
        """Write NAME.json into a folder for each claim that is decided. Each verifies alone."""
        files: dict[str, Proof] = {}
        for name, proof in self.items():
            stem = re.sub(r"[^\w.-]+", "-", name).strip(".").lower()[:100] or "claim"
            if proof.verdict != UNDECIDED:
                files[unused_name(stem, files)] = proof
        try:
            Path(folder).expanduser().mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ClaimError(f"{folder}: cannot write there ({error.strerror}). Choose another.") from None
        for stem in files:
            check_destination(Path(folder, f"{stem}.json"), "certificate")
        for stem, proof in files.items():
            proof.save(Path(folder, f"{stem}.json"))

    def __getitem__(self, name: str) -> Proof:
        if name not in self.proofs:
            raise NoResult(f"the file has no claim {name!r:.80}. Use one of {', '.join(self.proofs):.200}.")
        return self.proofs[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.proofs)

    def __len__(self) -> int:
        return len(self.proofs)

    def __repr__(self) -> str:
        return f"<{self.verdict}: the claims {', '.join(self):.200}>"


@checked
@waiting("Proving")
def prove_file(path: str | os.PathLike[str], *, seconds: float = DEFAULT_SECONDS) -> Proofs:
    """Prove or refute each named claim of a TOML or JSON file. `seconds` is the limit for each.

    The whole file is read before any claim is tried. A lemma that is not proved is left unused.
    """
    seconds, found = checked_seconds(seconds), dict[str, Proof]()
    with located(os.fspath(path)):
        file, statements = read_claims(Path(path)), []
        for each in file.claims:
            with located(f"claim {each.name!r:.80}"):
                statements.append(stated(each.claim, each.assume, shared=file.assume, macros=file.macros))
                attempt_at(statements[-1].claim, tuple(statements[-1].assumptions))
                hints_from(each.substitute, ())
        for each, statement in zip(file.claims, statements, strict=True):
            with located(f"claim {each.name!r:.80}"):
                lemmas = [(found[name], at) for name, at in each.use if found[name].verdict == PROVED]
                found[each.name] = attempt(statement, hints_from(each.substitute, lemmas), seconds)
    return Proofs(file.title, found, {each.name: each.expect for each in file.claims})
