"""`KL`, `Entropy`, `Expectation` and `pdf`, written out as the integrals and sums that define them.

Where the assumptions do not show a distribution's arguments to be allowed, the value is a `Piecewise` with
that one case, so that it is undefined elsewhere.
"""

from collections.abc import Callable, Sequence

from symbcpd.errors import FormulaError
from symbcpd.network.distributions.families import FAMILIES
from symbcpd.proof import prover
from symbcpd.proof.checker.proofs import PROVED
from symbcpd.proof.statements import densities
from symbcpd.proof.statements.densities import Context, Law, inside, law_at, total
from symbcpd.proof.statements.shapes import bound_shapes, declared_shapes, shape_of, value_shape
from symbcpd.symbolic import trees
from symbcpd.symbolic.parser import SyntaxTree
from symbcpd.symbolic.reader import by_position
from symbcpd.symbolic.trees import call, filled, free_names, joined, listing, number, text_of

SIGNATURES = {"KL": ("P", "Q"), "Entropy": ("P",), "Expectation": ("f", "x", "P"), "pdf": ("P", "x")}
_SECONDS_FOR_A_MASS = 5

Term = Callable[[SyntaxTree, SyntaxTree, Context], SyntaxTree]
"""What is summed over a distribution's values, from the value, its density, and what holds there."""


def written_out(tree: SyntaxTree, assumptions: Sequence[SyntaxTree]) -> SyntaxTree:
    """The tree without distributions.

    >>> text_of(written_out(filled("Expectation(t, t, Exponential(a))"), [filled("a > 0")]))
    'Integral(t*a*exp(-a*t), (t, 0, oo))'
    """
    facts = tuple(part for assumption in assumptions for part in trees.conjuncts(assumption))
    return _written(tree, Context(facts, declared_shapes(assumptions)))


def _written(tree: SyntaxTree, context: Context) -> SyntaxTree:
    if not any(part.kind == "call" and part.text in SIGNATURES for part in trees.walk(tree)):
        return tree
    if tree.kind == "call" and tree.text in SIGNATURES:
        names = SIGNATURES[tree.text]
        if len(given := [part for part in by_position(tree, names) if part]) < len(names):
            raise FormulaError(f"{tree.text} lacks an argument. Write {tree.text}({', '.join(names)}).")
        write_out = {"KL": _divergence, "Entropy": _entropy, "Expectation": _expectation, "pdf": _pdf}
        return write_out[tree.text](context, *given)  # type: ignore[operator]
    if tree.kind == "call" and tree.text in trees.RANGED and tree.parts[-1].kind == "list":
        *rest, span = tree.parts
        span = _written(span, context)
        within = context.binding(bound_shapes(call(tree.text, tree, span), context.shapes))
        within = within.given(_within_range(span, tree.text != "Integral", context))
        if len(rest) > 1:
            return call(tree.text, *_written(call(tree.text, *rest), within).parts, span)
        return call(tree.text, _written(rest[0], within), span)
    if tree.kind == "call" and tree.text in ("Limit", "Subs") and len(tree.parts) > 2:
        body, variable, *rest = tree.parts
        inner = _written(body, context.binding({variable.text: ()}))
        return call(tree.text, inner, variable, *(_written(part, context) for part in rest))
    return tree._replace(parts=tuple(_written(part, context) for part in tree.parts))


def _within_range(span: SyntaxTree, is_count: bool, context: Context) -> list[SyntaxTree]:
    """What holds inside a range, if it is known to rise."""
    variable, *ends = span.parts
    if len(ends) != 2 or variable.text in free_names(listing(*ends)):
        return []
    is_endless = ends[0] == filled("-oo") or ends[1] == filled("oo")
    rises = is_count or is_endless or context.shows(filled("a <= b", a=ends[0], b=ends[1]))
    return inside([span], is_count=is_count) if rises else []


def _provided(value: SyntaxTree, conditions: Sequence[SyntaxTree], context: Context) -> SyntaxTree:
    """`value` where the conditions hold. One that a `Piecewise` cannot carry must be shown."""
    doubts = []
    for doubt in context.open(conditions):
        need, names = f"a distribution in it needs {text_of(doubt):.200}", free_names(doubt)
        if any(map(context.shapes.get, names)):
            doubts.append(call("And", doubt))  # which makes it one condition on all entries
            continue
        if names and not any(part.text in trees.RANGED for part in trees.walk(doubt)):
            doubts.append(doubt)
            continue
        facts = tuple(
            text_of(fact) for fact in context.facts if not any(map(context.shapes.get, free_names(fact)))
        )
        if prover.decide(text_of(doubt), facts, seconds=_SECONDS_FOR_A_MASS).verdict != PROVED:
            raise FormulaError(f"{need}, which is not proved. Correct its arguments.")
    return call("Piecewise", listing(value, trees.conjunction(doubts))) if doubts else value


def _pdf(context: Context, law: SyntaxTree, x: SyntaxTree) -> SyntaxTree:
    x = _written(x, context)
    if bool(value_shape(law, context.shapes)) != bool(shape_of(x, context.shapes)):
        raise FormulaError(f"{text_of(x):.60} has not the shape of {law.text}'s values. Declare it.")
    found = law_at(_written(law, context), x, context)
    return _provided(found.anywhere(context), found.conditions, context)


def _mean(context: Context, law: SyntaxTree, variable: str, others: SyntaxTree, term: Term) -> SyntaxTree:
    """The integral or sum of `term` over a distribution. Its variable differs from the names in `others`."""
    law = _written(law, context)
    shape, taken = value_shape(law, context.shapes), free_names(listing(law, others))
    x = trees.name(trees.fresh_name(variable, taken))
    bound = {x.text: shape}
    if shape and not any(context.shapes.get(name) for name in free_names(law)) and shape[0].kind == "number":
        bound = {trees.fresh_name(f"{x.text}_{at}", taken): () for at in range(int(shape[0].text))}
        x = listing(*map(trees.name, bound))
    within = context.binding(bound)
    found = law_at(law, x, within)
    if not found.spans:
        raise FormulaError(f"no sum covers a {law.text} of any size. List its probabilities.")
    if x.kind == "list" and len(found.spans) < len(x.parts):  # the last element is what the others leave
        x = listing(*x.parts[:-1], joined(found.spans[0].parts[2], "-", x.parts[-2]))
        found = law_at(law, x, within)
    within = within.given([*found.conditions, *found.support, *inside(found.spans, is_count=found.is_count)])
    if found.row:
        value = total(term(number(k), p, context.given(found.conditions)) for k, p in enumerate(found.row))
    else:
        is_positive = [filled("p > 0", p=found.density)] * (not within.open(found.positive_if))
        body = term(x, found.density, within.given(is_positive))
        value = call("Sum" if found.is_count else "Integral", body, *found.spans)
    return _provided(value, found.conditions, context)


def _where_positive(value: SyntaxTree, p: SyntaxTree, context: Context) -> SyntaxTree:
    """0 log 0 counts as 0."""
    if context.shows(filled("p > 0", p=p)):
        return value
    return number(0) if p == number(0) else filled("Piecewise((0, p == 0), (value, True))", p=p, value=value)


def _is_count(law: SyntaxTree, context: Context) -> bool:
    shape = value_shape(law, context.shapes)
    size = int(shape[0].text) if shape and shape[0].kind == "number" else 0
    is_listed = size and not any(context.shapes.get(name) for name in free_names(law))
    return law_at(law, listing(*[number(0)] * size) if is_listed else trees.name("x"), context).is_count


def _are_angles(law: SyntaxTree) -> set[bool]:
    """For its components, whether the density repeats."""
    if law.text != "Mixture":
        return {law.text in FAMILIES and FAMILIES[law.text].periodic}
    return {each for part in [*densities.arguments(law).values()][1].parts for each in _are_angles(part)}


def _refuse_angle_beside_line(*laws: SyntaxTree) -> None:
    if len({each for law in laws for each in _are_angles(law)}) > 1:
        raise FormulaError(
            "an angle meets a density that does not repeat, so the value depends on where the circle is cut. "
            "Say where, as in Truncated(VonMises(m, k), -pi, pi)."
        )


def _on_circle(law: SyntaxTree, context: Context) -> SyntaxTree:
    """A `Uniform` on any whole period as a uniform angle; another distribution as it is."""
    if law.text != "Uniform":
        return law
    lo, hi = densities.arguments(law).values()
    is_period = context.shows(filled("hi - lo == 2*pi", lo=lo, hi=hi))
    return call("WrappedCauchy", number(0), number(0)) if is_period else law


def _entropy(context: Context, law: SyntaxTree) -> SyntaxTree:
    _refuse_angle_beside_line(law)

    def term(_: SyntaxTree, p: SyntaxTree, within: Context) -> SyntaxTree:
        return _where_positive(trees.negated(joined(p, "*", call("log", p))), p, within)

    return _mean(context, law, "k" if _is_count(law, context) else "x", law, term)


def _divergence(context: Context, first: SyntaxTree, second: SyntaxTree) -> SyntaxTree:
    second, is_count = _written(second, context), _is_count(first, context)
    shapes = [len(value_shape(law, context.shapes)) for law in (first, second)]
    if is_count != _is_count(second, context) or shapes[0] != shapes[1]:
        raise FormulaError(
            f"{first.text} and {second.text} have values of different kinds. Give KL two alike."
        )
    if True in _are_angles(first) | _are_angles(second):
        first, second = _on_circle(first, context), _on_circle(second, context)
        _refuse_angle_beside_line(first, second)
    others: list[Law] = []

    def term(x: SyntaxTree, p: SyntaxTree, within: Context) -> SyntaxTree:
        others.append(q := law_at(second, x, within))
        ratio = joined(p, "/", q.anywhere(within.given(q.conditions)))
        return _where_positive(joined(p, "*", call("log", ratio)), p, within)

    value = _mean(context, first, "k" if is_count else "x", second, term)
    return _provided(value, others[0].conditions, context)


def _expectation(context: Context, body: SyntaxTree, variable: SyntaxTree, law: SyntaxTree) -> SyntaxTree:
    if not trees.is_variable(variable):
        raise FormulaError("Expectation's variable is not a plain name. Write Expectation(f, x, P).")
    if law.text == "Mixture":
        weights, components = densities.arguments(law).values()
        _is_count(law, context)  # which checks that they fit together
        pairs = zip(weights.parts, components.parts, strict=True)
        value = total(
            joined(weight, "*", _expectation(context, body, variable, part)) for weight, part in pairs
        )
        return _provided(value, densities.row_conditions(weights.parts), context)

    def term(x: SyntaxTree, p: SyntaxTree, within: Context) -> SyntaxTree:
        value = _written(_looked_up(trees.substituted(body, {variable.text: x})), within)
        return joined(value, "*", p)

    return _mean(context, law, variable.text, trees.substituted(body, {variable.text: number(0)}), term)


def _looked_up(tree: SyntaxTree) -> SyntaxTree:
    """The tree with a for [a, b][0]."""
    tree = tree._replace(parts=tuple(map(_looked_up, tree.parts)))
    if tree.kind != "index" or len(tree.parts) != 2 or tree.parts[0].kind != "list":
        return tree
    items, place = tree.parts[0].parts, tree.parts[1].text
    return items[int(place)] if place.isdigit() and int(place) < len(items) else tree
