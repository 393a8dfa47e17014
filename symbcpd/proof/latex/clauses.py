"""The rows of a display, joined, and cut again into clauses at their punctuation and their words."""

from collections.abc import Iterator

from symbcpd.proof.latex import notation
from symbcpd.proof.latex.scope import ambiguous
from symbcpd.proof.latex.tokens import Token, Tokens, between, spelled, split, walk

VERBS = (
    *notation.RELATIONS,
    r"\in",
    r"\sim",
    r"\succ",
    r"\succeq",
    *notation.NOT_CLAIMS.keys() - {r"\dots"},
)
_CONTINUING = ("+", "-", "*", "/", *notation.RELATIONS)
_PUNCTUATION = (",", ";", ".", ":", r"\quad", r"\forall", r"\land", r"\wedge")
WHOLE = {"integer": "integer(n)", "even": "integer(n/2)", "odd": "integer((n + 1)/2)"}
WHOLE |= {"positive integer": "integer(n) & n >= 1", "nonnegative integer": "integer(n) & n >= 0"}


def is_prose(token: Token) -> bool:
    return token.kind == "word" and set(token.text.lower().strip(",.;:").split()) <= notation.CONDITION_WORDS


def _has_verb(tokens: Tokens) -> bool:
    return any(token.is_mark(*VERBS) or wholeness(token) for token in tokens)


def wholeness(token: Token) -> str | None:
    """The condition on n that words such as "a positive integer" state."""
    words = [word for word in token.text.replace("-", "").strip(".").split() if word not in ("is", "a", "an")]
    return WHOLE.get(" ".join(words)) if token.kind == "word" else None


def _is_remark(token: Token) -> bool:
    """Words beside a row, such as (by parts)."""
    inner = token.parts[0] if token.opens("(", "[") and len(token.parts) == 1 else token
    return inner.kind == "word" and (inner.text[0] in "([" or inner.text.startswith(("by ", "using ")))


def joined_rows(tokens: Tokens) -> list[Token]:
    """The tokens without alignment, where a row that begins a new equation follows a comma."""
    found: list[Token] = []
    for row in between(tokens, r"\\"):
        row = [_unaligned(token) for token in row if not token.is_mark("&") and not _is_remark(token)]
        while row and row[0].is_mark(r"\quad"):
            del row[0]
        is_continued = bool(found and row) and (
            found[-1].is_mark(*_CONTINUING) or row[0].is_mark(*_CONTINUING)
        )
        if is_continued:
            while found[-1].is_mark(r"\quad", ","):
                found.pop()
            if found[-1].is_mark("*", "=") and row[0].text == found[-1].text:
                found.pop()  # some repeat the sign on both rows
        elif found and _has_verb(row) and _has_verb(found):
            found.append(Token("mark", ";"))
        found += row
    return found


def _unaligned(token: Token) -> Token:
    """A bracket that spans rows, on one row."""
    if token.kind != "bracket":
        return token
    return token._replace(
        parts=tuple(_unaligned(x) for x in token.parts if not x.is_mark("&", r"\\", r"\quad"))
    )


def clauses_of(tokens: Tokens) -> Iterator[tuple[list[Token], bool]]:
    """Each clause, and whether a word such as "for" has come before it. A list of names stays together."""
    is_condition, held = False, list[Token]()
    run: list[Token] = []
    tokens = [*joined_rows(tokens), Token("mark", ";")]
    for at, token in enumerate(tokens):
        is_gap = token.is_mark(r"\quad") and any(x.is_mark(*_CONTINUING) for x in tokens[at - 1 : at + 2])
        if token.is_mark(","):
            _check_shared_bounds([*held, *run], tokens[at + 1 :])
        is_listed = token.is_mark(",") and _continues_list(run, tokens[at + 1 :])
        if is_listed or not (token.is_mark(*_PUNCTUATION) or is_prose(token)):
            run.append(token)
        elif not is_gap or not run:
            if len(run) == 1 and run[0].opens("(", "[") and _has_verb(run[0].parts):
                yield from ((clause, True) for clause, _ in clauses_of(run[0].parts))
            elif run and _has_verb(run):
                yield [*held, *run], is_condition
                held = []
            elif run:
                held += [*run, Token("mark", ",")]
            run = []
            is_condition |= token.is_mark(r"\forall") or (is_prose(token) and token.text != "and")
    if held:
        yield held[:-1], is_condition


def _check_shared_bounds(before: Tokens, rest: Tokens) -> None:
    """Refuse 0 < p, q < 1, where a comma alone stands between a lower bound and an upper one."""
    after = split(rest, lambda token: token.is_mark(*_PUNCTUATION) or is_prose(token))[0]
    low, high = between(before, "<", "<="), between(after, "<", "<=")
    if len(low) == len(high) == 2 and all([*low, *high]):
        has_letter = [any(x.kind == "letter" for x in side) for side in (*low, *high)]
        if has_letter == [False, True, True, False] and low[1][0].kind == high[0][0].kind == "letter":
            written, fix = f"{spelled(before)}, {spelled(after)}", "Give each name its own bounds."
            raise ambiguous(written, "both bounds on both names", "one on each", fix)


def _continues_list(run: Tokens, rest: Tokens) -> bool:
    """Whether a comma stands within n = 0, 1, 2, …"""
    item = split(rest, lambda token: token.is_mark(*_PUNCTUATION))[0]
    is_item = len(item) == 1 and (item[0].kind == "number" or item[0].is_mark(r"\dots"))
    return any(x.is_mark("=") for x in run) and (
        is_item or (run[-1].is_mark(r"\dots") and not _has_verb(item))
    )


def reads_as_condition(clause: Tokens, display: Tokens) -> bool:
    """Whether a clause after the first is a condition of the claim, and not a further claim.

    A comparison is one if it is algebraic, and either plain or without a row of the `display` to itself.
    """
    if any(token.is_mark(r"\in", r"\sim", r"\succ", r"\dots") or wholeness(token) for token in clause):
        return True
    parts = [token for run in walk(clause) for token in run if token.text != "Re"]
    if any(
        x.is_mark("=", r"\int", r"\sum", r"\prod", r"\lim") or x.kind == "word" or x.text == "e"
        for x in parts
    ):
        return False
    rows = ([x for x in row if not x.is_mark("&", *_PUNCTUATION)] for row in between(display, r"\\"))
    return list(clause) not in rows or not any(x.is_mark("^", "+", r"\frac", r"\sqrt") for x in parts)


def urgency(clause: Tokens) -> int:
    """Sizes come first, then what needs a size, then comparisons, and last what may use them all."""
    order = (r"\in", r"\succ", "<", "<=", ">", ">=", "!=")
    return next((at for at, mark in enumerate(order) if any(x.is_mark(mark) for x in clause)), len(order))


def definition(clause: Tokens) -> tuple[Tokens, Tokens] | None:
    """The two sides of a clause such as q = 1 - p or f(x) = x^2, whose left side is only a name."""
    name, *others = between(clause, *VERBS)
    if (
        len(others) != 1
        or not name
        or not clause[len(name)].is_mark("=")
        or name[0].kind not in ("letter", "word")
    ):
        return None
    rest = name[1:-1] if name[-1].opens("(") and len(name) > 1 else name[1:]
    is_listed = any(x.is_mark(r"\dots") for x in others[0])
    is_circular = any(
        list(run[at : at + len(name)]) == name for run in walk(others[0]) for at in range(len(run))
    )
    is_name = not rest or (len(rest) == 2 and rest[0].is_mark("_"))
    return (name, others[0]) if is_name and not (is_listed or is_circular) else None
