"""A proof as a JSON certificate, and its verification, which trusts nothing in the file."""

import hashlib
import json
from typing import Any

import sympy as sp
from flint import arb

from symbcpd.errors import Error, LimitError
from symbcpd.proof.checker.proofs import CertificateError, ProofRecord, follow
from symbcpd.proof.expressions import RANGED, read
from symbcpd.proof.prover import confirmed
from symbcpd.proof.search.clock import OutOfTime, within
from symbcpd.symbolic.balls import enclose, precision, sharp
from symbcpd.symbolic.writing import write

FORMAT, VERSION = "symbcpd proof", 1
MAX_BYTES = 20_000_000
MAX_SECONDS = 60.0
_SHOWN = ("before", "after", "conditions")
_COMPARED_BITS = 2048
_ADVICE = "Prove the claim anew"


class DamagedCertificateError(CertificateError):
    """A file that cannot be read as a certificate at all."""


def certificate(proof: ProofRecord) -> dict[str, Any]:
    """The proof as JSON data. Its digest only reveals edits; the verdict rests on the steps alone."""
    point = proof.counterexample
    content = {
        "format": FORMAT,
        "version": VERSION,
        "claim": proof.claim,
        "assumptions": list(proof.assumptions),
        "verdict": proof.verdict,
        "counterexample": None if point is None else {name: write(value) for name, value in point.items()},
        "steps": [
            {
                "rule": step.rule,
                "depth": step.depth,
                "given": list(step.given),
                "before": write(step.before),
                "after": write(step.after),
                "conditions": list(map(write, step.conditions)),
            }
            for step in proof.steps
        ],
    }
    return _with_digest(content)


def _with_digest(content: dict[str, Any]) -> dict[str, Any]:
    rest = {key: value for key, value in content.items() if key != "digest"}
    return rest | {"digest": hashlib.sha256(json.dumps(rest).encode()).hexdigest()}


def verified(content: bytes) -> ProofRecord:
    """The proof in a certificate, if following its steps gives back the very same certificate."""
    stated = _parsed(content)
    moves = [(step["rule"], tuple(step["given"])) for step in stated["steps"]]
    heading = stated["claim"], tuple(stated["assumptions"]), stated["verdict"]
    try:
        proof = within(MAX_SECONDS, lambda: confirmed(follow(*heading, moves)))
    except OutOfTime:
        raise LimitError(f"checking it took more than {MAX_SECONDS:g} s, the limit. {_ADVICE}.") from None
    except Error as error:
        raise CertificateError(str(error)) from None
    computed = certificate(proof)
    for number, (step, found) in enumerate(zip(stated["steps"], computed["steps"], strict=True), 1):
        found |= {key: step[key] for key in _SHOWN if _says_the_same(step.get(key), found[key])}
        _compare(step, found, f"step {number} ({found['rule']}) fails: its")
    _compare(stated, _with_digest(computed), "its")
    return proof


def _says_the_same(stated: Any, computed: str | list[str]) -> bool:
    """Whether a step's displayed formulas match the checker's, up to rearrangement. No verdict uses them."""
    if stated == computed or type(stated) is not type(computed):
        return stated == computed
    if isinstance(computed, list):
        return len(stated) == len(computed) and all(map(_says_the_same, stated, computed))
    try:
        first, second = read(str(stated)), read(computed)
    except Error:
        return False
    with precision(_COMPARED_BITS):
        symbols = sorted(first.atoms(sp.Symbol) | second.atoms(sp.Symbol), key=str)
        return _is_alike(first, second, {symbol: arb(at + 3).log() for at, symbol in enumerate(symbols)})


def _parts(expr: sp.Basic) -> list[sp.Basic]:
    """Its arguments; a product's in a standard order."""
    if not expr.is_Mul:
        return list(expr.args)
    factors = (factor for part in expr.args for factor in (_parts(part) if part.is_Mul else [part]))
    return sorted((factor for factor in factors if factor != 1), key=lambda factor: type(factor).__name__)


def _is_alike(first: sp.Basic, second: sp.Basic, point: dict[sp.Expr, arb]) -> bool:
    """Whether two expressions have one structure, down to parts that agree at `point` to 300 digits."""
    ours, theirs = _parts(first), _parts(second)
    is_one_shape = first.func is second.func and len(ours) == len(theirs) > 0
    if is_one_shape and all(_is_alike(a, b, point) for a, b in zip(ours, theirs, strict=True)):
        return True
    if not (isinstance(first, sp.Expr) and isinstance(second, sp.Expr)) or first == second:
        return first == second
    one, other = _ball(first, point), _ball(second, point)
    return one.overlaps(other) and max(one.rad(), other.rad()) < arb(2) ** (-_COMPARED_BITS // 2)


def _ball(expr: sp.Expr, point: dict[sp.Expr, arb]) -> arb:
    """With more bits for a constant that needs them, such as the root of a sum that nearly cancels."""
    ball = enclose(expr, point)
    return ball if ball.is_finite() or expr.free_symbols or expr.has(*RANGED) else sharp(expr)


def _compare(stated: dict[str, Any], computed: dict[str, Any], place: str) -> None:
    for key in dict.fromkeys([*computed, *stated]):
        sides = (stated, computed)
        said, found = (json.dumps(side[key], sort_keys=True) if key in side else "absent" for side in sides)
        if said != found:
            fault = f"{key!r:.40} is {said:.200}, but the checker finds {found:.200}"
            raise CertificateError(f"{place} {fault}. {_ADVICE}.")


def _parsed(content: bytes) -> dict[str, Any]:
    """The content of a certificate, with its layout checked."""
    if len(content) > MAX_BYTES:
        raise LimitError(
            f"it is larger than {MAX_BYTES:,} bytes, the limit for a certificate. Check the path."
        )
    try:
        stated = json.loads(content, object_pairs_hook=_object)
    except (ValueError, RecursionError) as error:
        raise _damaged(f"it is not valid JSON ({error})") from None
    if not isinstance(stated, dict) or stated.get("format") != FORMAT:
        raise _damaged("it is not a proof certificate")
    if (version := stated.get("version")) != VERSION:
        raise _damaged(f"it has version {version!r:.20}, and this symbcpd reads version {VERSION}")
    if not _has_texts(stated, ["claim", "verdict"], "assumptions"):
        raise _damaged("its claim, assumptions or verdict is missing or is not text")
    if not isinstance(steps := stated.get("steps"), list):
        raise _damaged("it has no list of steps")
    for number, step in enumerate(steps, 1):
        if not isinstance(step, dict) or not _has_texts(step, ["rule"], "given"):
            raise _damaged(f"step {number} lacks its rule or what that is given")
    return stated


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(dict(pairs)) != len(pairs):  # a person would read the first, and the checker the last
        raise ValueError("a key stands twice")
    return dict(pairs)


def _has_texts(record: dict[str, Any], keys: list[str], list_key: str) -> bool:
    """Whether the record has a text at each of `keys`, and a list of texts at `list_key`."""
    items = record.get(list_key)
    return isinstance(items, list) and all(isinstance(x, str) for x in (*map(record.get, keys), *items))


def _damaged(cause: str) -> DamagedCertificateError:
    return DamagedCertificateError(f"{cause}. {_ADVICE}, and save that.")
