"""A proof as a JSON certificate. Its verification trusts nothing in the file, and needs no SymPy."""

import hashlib
import itertools
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from flint import arb

from symbcpd.errors import Error, LimitError
from symbcpd.proof import spot_checks
from symbcpd.proof.checker.facts import Facts
from symbcpd.proof.checker.proofs import REFUTED, CertificateError, CheckedProof, follow
from symbcpd.proof.checker.steps import CheckedStep, Checker
from symbcpd.proof.checker.terms import Term, Unproved
from symbcpd.proof.clock import OutOfTime, within

FORMAT, VERSION = "symbcpd proof", 1
MAX_BYTES = 20_000_000
MAX_SECONDS = 60.0
_MAX_ORDERS = 120
_ADVICE = "Prove the claim anew"


class DamagedCertificateError(CertificateError):
    """A file that cannot be read as a certificate at all."""


class _ReachingFurther(Checker):
    """Release 0.2.0 made its enclosures with the general integrator, and a few of those still need it."""

    def enclosures(self, goal: Term, facts: Facts, tolerance: arb, bits: int) -> Iterator[arb]:
        with suppress(Unproved):
            yield from super().enclosures(goal, facts, tolerance, bits)
        with suppress(ImportError):
            from symbcpd.proof.integrator import enclosure

            yield enclosure(goal, facts, bits // 4 - 24)


def content_of(
    claim: str,
    assumptions: Iterable[str],
    verdict: str,
    point: Mapping[str, Any] | None,
    steps: Iterable[CheckedStep],
) -> dict[str, Any]:
    """A certificate as JSON data."""
    content = {
        "format": FORMAT,
        "version": VERSION,
        "claim": claim,
        "assumptions": list(assumptions),
        "verdict": verdict,
        "counterexample": point,
        "steps": [
            {
                "rule": step.rule,
                "depth": step.depth,
                "given": list(step.given),
                "before": str(step.before),
                "after": str(step.after),
                "conditions": list(dict.fromkeys(map(str, step.conditions))),
            }
            for step in steps
        ],
    }
    return content | {"digest": _digest(content)}


def content_of_checked(proof: CheckedProof) -> dict[str, Any]:
    point = {name.name: str(value) for name, value in proof.point.items()}
    return content_of(*proof[:3], point if proof.verdict == REFUTED else None, proof.steps)


def _digest(content: dict[str, Any]) -> str:
    rest = {key: value for key, value in content.items() if key != "digest"}
    return hashlib.sha256(json.dumps(rest).encode()).hexdigest()


def checked(content: bytes) -> CheckedProof:
    """The proof in a certificate, if its steps show its verdict and all else in it agrees with them."""
    stated = _parsed(content)
    try:
        return within(MAX_SECONDS, lambda: _in_some_reading(stated))
    except OutOfTime:
        raise LimitError(f"checking it took more than {MAX_SECONDS:g} s, the limit. {_ADVICE}.") from None
    except Error as error:
        raise CertificateError(str(error)) from None


def _checked(stated: dict[str, Any], checker: type[Checker]) -> CheckedProof:
    moves = [(step["rule"], tuple(step["given"])) for step in stated["steps"]]
    proof = follow(stated["claim"], tuple(stated["assumptions"]), stated["verdict"], moves, checker)
    spot_checks.confirm(proof)
    computed = content_of_checked(proof)
    # Releases differ in how they spell a step's formulas. In a file that was edited, any difference is named.
    is_intact = stated.get("digest") == _digest(stated)
    steps = zip(stated["steps"], computed["steps"], proof.steps, strict=True)
    for number, (said, found, step) in enumerate(steps, 1):
        if is_intact and said != found:
            found |= {key: said[key] for key in spot_checks.agreeing(said, step, proof.point)}
        _compare(said, found, f"step {number} ({step.rule}) fails: its")
    if spot_checks.is_same_point(stated.get("counterexample"), computed["counterexample"]):
        computed["counterexample"] = stated["counterexample"]
    _compare(stated, computed | {"digest": _digest(computed)}, "its")
    return proof


def _in_some_reading(stated: dict[str, Any]) -> CheckedProof:
    """Release 0.2.0 took `EulerGamma` for a variable. If that is what a proof needs, it gets backquotes."""

    def quoted(part: Any) -> Any:
        if isinstance(part, dict):
            return {key: quoted(each) for key, each in part.items()}
        if isinstance(part, str):
            return re.sub(r"(?<![\w`])EulerGamma(?![\w`])", "`EulerGamma`", part)
        return [*map(quoted, part)] if isinstance(part, list) else part

    try:
        return _in_some_order(stated)
    except CertificateError:
        if (migrated := quoted(stated)) == stated or stated.get("digest") != _digest(stated):
            raise
        return _in_some_order(migrated | {"digest": _digest(migrated)})


def _in_some_order(stated: dict[str, Any]) -> CheckedProof:
    """The format leaves open in which order the steps take the parts of an And or a Max, so each is tried."""
    waiting, met = [dict[tuple[Term, ...], Sequence[Term]]()], list[tuple[Term, ...]]()

    class Arranging(_ReachingFurther):
        def arranged(self, parts: Sequence[Term]) -> Sequence[Term]:
            met.append(tuple(parts))
            return orders.get(met[-1], parts)

    failures = []
    for orders in itertools.islice(waiting, _MAX_ORDERS):
        try:
            return _checked(stated, Arranging)
        except CertificateError as failure:
            failures.append(failure)
        for parts in (parts for parts in dict.fromkeys(met) if parts not in orders):
            others = itertools.islice(itertools.permutations(dict.fromkeys(parts)), _MAX_ORDERS)
            waiting += [orders | {parts: other} for other in others if other != parts]
        met.clear()
    raise failures[0]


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
