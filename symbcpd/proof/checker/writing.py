"""Terms as text, which reads back with the same meaning. No verdict rests on it."""

from decimal import ROUND_CEILING, ROUND_FLOOR, Context

from flint import fmpq

from symbcpd.proof.checker.reading import CONSTANTS, SIDES
from symbcpd.proof.checker.terms import RANGED, Term, as_term

_LOGIC, _COMPARISON, _SUM, _PRODUCT, _POWER, _ATOM = range(6)
_HALF = fmpq(1, 2)


def text(term: Term, least: int = _LOGIC) -> str:
    """Its text; in brackets if it binds less tightly than `least`.

    >>> from symbcpd.proof.checker.reading import read
    >>> text(read("-(a - b)^2/(2*sqrt(c)) <= 0.5"))
    '-(a - b)**2/(2*sqrt(c)) <= 1/2'
    """
    written, level = _written(term)
    return written if level >= least else f"({written})"


def _written(term: Term) -> tuple[str, int]:
    head, args = term.head, term.args
    if term.is_number:
        return str(term.number), _ATOM if term.is_whole and term.number >= 0 else _PRODUCT
    if name := term.name:
        return name if name.isidentifier() and name not in (*CONSTANTS, "π") else f"`{name}`", _ATOM
    if head == "Add":
        first, *rest = (text(part, _SUM if part.head == "Add" else _PRODUCT) for part in args)
        return first + "".join(f" - {part[1:]}" if part[0] == "-" else f" + {part}" for part in rest), _SUM
    if head == "Mul" or _is_reciprocal(term):
        return _product(term), _PRODUCT
    if head == "Pow" and args[1].number == _HALF:
        return f"sqrt({text(args[0])})", _ATOM
    if head == "Pow":
        return f"{text(args[0], _ATOM)}**{text(args[1], _ATOM)}", _POWER
    if head == "MatMul":
        return f"{text(args[0], _PRODUCT)} @ {text(args[1], _POWER)}", _PRODUCT
    if term.is_relation:
        return f" {head} ".join(text(part, _SUM) for part in args), _COMPARISON
    if head in ("And", "Or"):
        return f" {head.lower()} ".join(text(part, _SUM) for part in args), _LOGIC
    return (_call(term), _ATOM) if args else (head, _PRODUCT if head == "-oo" else _ATOM)


def _is_reciprocal(term: Term) -> bool:
    return term.head == "Pow" and term.args[1].is_number and term.args[1].number < 0


def _product(term: Term) -> str:
    sign, above, below, waiting = 1, [], [], [term]
    while waiting:
        factor = waiting.pop()
        if factor.head == "Mul":
            waiting += reversed(factor.args)
        elif factor.is_number:
            sign *= -1 if factor.number < 0 else 1
            above += [as_term(abs(factor.number.p))] * (abs(factor.number.p) != 1)
            below += [as_term(factor.number.q)] * (factor.number.q != 1)
        elif _is_reciprocal(factor):
            base, exponent = factor.args
            below.append(base if exponent == -1 else Term("Pow", base, -exponent))
        else:
            above.append(factor)
    below.sort(key=lambda factor: not factor.is_number)
    top, bottom = ("*".join(text(factor, _POWER) for factor in side) for side in (above, below))
    return "-" * (sign < 0) + (top or "1") + (f"/({bottom})" if len(below) > 1 else f"/{bottom}" * len(below))


def _call(term: Term) -> str:
    head, parts = term.head, [text(part) for part in term.args]
    if head == "Enclosed":  # decimals, rounded outwards to as many digits as the bounds have
        _, lower, upper = (part.number for part in term.args)
        digits = max(abs(end.p).bit_length() for end in (lower, upper)) // 3 + 1
        ends = ((lower, ROUND_FLOOR), (upper, ROUND_CEILING))
        head, parts = "List", [str(Context(digits, way).divide(int(x.p), int(x.q))) for x, way in ends]
    if head == "List":
        return f"[{', '.join(parts)}]"
    if head == "Index":
        return f"{text(term.args[0], _ATOM)}[{', '.join(parts[1:])}]"
    if head == "Partial":
        return f"Derivative({', '.join(parts)})"
    if head == "Transpose":
        return f"{text(term.args[0], _ATOM)}.T"
    if head in RANGED:
        parts[1:] = [f"({', '.join(parts[1:])})"]
    elif head == "Piecewise":
        parts = [f"({value}, {condition})" for value, condition in zip(parts[::2], parts[1::2], strict=True)]
    elif head == "hyper":
        p = int(parts[0]) + 1
        parts[:-1] = (f"[{', '.join(side)}]" for side in (parts[1:p], parts[p:-1]))
    elif head == "lowerbeta":
        head, parts = "betainc", [*parts[:2], "0", parts[2]]
    elif head == "Limit":
        parts[3] = next(f'"{mark}"' for mark, side in SIDES.items() if term.args[3] == side)
    elif head == "Derivative":
        plain = f"Derivative({parts[0]}, {parts[1]})"
        return plain if parts[1] == parts[2] else f"Subs({plain}, {parts[1]}, {parts[2]})"
    return f"{head}({', '.join(parts)})"
