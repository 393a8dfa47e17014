"""A proof's tree of steps as an argument to read: chains of equalities, from the left side to the right."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from symbcpd.errors import Error
from symbcpd.proof.checker.arithmetic import parts_of, tidy
from symbcpd.proof.checker.reading import read
from symbcpd.proof.checker.terms import BINDERS, Term
from symbcpd.proof.records import ProofStep
from symbcpd.proof.statements.shapes import Shape, bound_shapes, declared_shapes, shape_of
from symbcpd.report import document as doc
from symbcpd.report.chains.lines import WIDTH, Abbreviations, broken, length
from symbcpd.report.chains.spelling import tree_of, unordered
from symbcpd.report.chains.typesetting import Written
from symbcpd.symbolic import trees
from symbcpd.symbolic.parser import SyntaxTree

_CHAINED = ("evaluate", "algebra", "invariants")
_OF_MATRICES = ("definite_form", "trace_identity", "determinant_identity", "sum_identity", "not_negative")
_SHORT = 20
_LONGEST_STATED = 150  # a claim is shown whole wherever that can be read
_MOST_CONDITIONS = 3
Reason = tuple[doc.Piece, ...]


class Node(NamedTuple):
    step: ProofStep
    children: list["Node"]

    @property
    def equation(self) -> tuple[Term, Term]:
        """Its goal, and what that comes to. The same goal may come to something else in another case."""
        return self.step.goal, value_of(self)


class Link(NamedTuple):
    """A line of a chain."""

    mark: str
    formula: SyntaxTree
    reason: Reason = ()


def nested(steps: Iterable[ProofStep]) -> list[Node]:
    """The steps as trees."""
    levels: list[list[Node]] = [[]]
    for step in steps:
        levels[step.depth].append(node := Node(step, []))
        levels[step.depth + 1 :] = [node.children]
    return levels[0]


def _put(term: Term, values: Mapping[Term, Term]) -> Term:
    if term in values or not term.args:
        return values.get(term, term)
    return Term(term.head, *(_put(part, values) for part in term.args))


def _tidy(term: Term) -> Term:
    """With like terms collected outside its integrals and sums, each of which stays as it is."""
    held = {
        part: Term("Symbol", name=f"~{at}") for at, part in enumerate(term.walk()) if part.head in BINDERS
    }
    with suppress(Error, ZeroDivisionError):
        return _put(tidy(_put(term, held)), {name: part for part, name in held.items()})
    return term


def _within(term: Term, nodes: Iterable[Node]) -> list[Node]:
    """The nodes that settle an outermost integral, sum or the like in the term."""
    if term.head in BINDERS:
        return [node for node in nodes if node.step.goal == term][:1]
    found = (node for part in term.args for node in _within(part, nodes))
    return list({node.step.goal: node for node in found}.values())


def value_of(node: Node) -> Term:
    values = {child.step.goal: value_of(child) for child in _within(node.step.outcome, node.children)}
    return _tidy(_put(node.step.outcome, values))


class Argument:
    """Writes the steps of one proof. `own` has the author's spelling of the claim's sides."""

    def __init__(
        self,
        claim: SyntaxTree,
        assumptions: Sequence[SyntaxTree],
        own: Mapping[Term, Sequence[SyntaxTree]],
        title: Callable[[str], str],
        lemmas: Mapping[str, str],
    ) -> None:
        self.claim, self.own, self.title, self.lemmas = claim, own, title, lemmas
        self.shapes: dict[str, Shape] = declared_shapes(assumptions)
        spelled = [claim, *assumptions, *(tree for forms in own.values() for tree in forms)]
        for part in (part for tree in spelled for part in trees.walk(tree)):
            self.shapes |= {name: shape for name, shape in bound_shapes(part, self.shapes).items() if shape}
        self.free = set().union(*map(trees.free_names, spelled))
        self.names = Abbreviations(part.text for tree in spelled for part in trees.walk(tree))
        self.numbers: dict[tuple[Term, Term], int] = {}
        self.said = [unordered(part) for each in assumptions for part in trees.conjuncts(each)]
        self.waiting: list[Node] = []
        """What is cited by its number, and still has to be worked out."""

    def written(self, formula: Term | SyntaxTree) -> Written:
        return Written(tree_of(formula) if isinstance(formula, Term) else formula, self.shapes)

    def blocks(self, node: Node) -> list[doc.Block]:
        """The argument for a claim, and then the equations that it cites."""
        return [*self._claim(node), *self.worked_out(())]

    def worked_out(self, nodes: Sequence[Node]) -> list[doc.Block]:
        """These integrals and sums, and whatever is still cited, each as a numbered chain."""
        found: list[doc.Block] = []
        self._cite(nodes)
        while self.waiting:
            cited = self.waiting.pop(0)
            found.append(doc.Paragraph((doc.Strong(f"({self.numbers[cited.equation]})"), self._lead(cited))))
            found += self._cited(cited)
        return found

    def _lead(self, node: Node) -> str:
        return " A lemma:" if node.step.goal.is_condition else f" For the {node.step.goal.head.lower()}:"

    def _cited(self, node: Node) -> Iterable[doc.Block]:
        if node.step.goal.is_condition:
            is_chain = node.step.rule in _CHAINED
            return [*(() if is_chain else self.statement(tree_of(node.step.goal))), *self._claim(node)]
        forms = [Link("==", tree_of(_tidy(term)), reason) for term, reason in self._unfolded(node)]
        return self.displayed([Link("", tree_of(node.step.goal)), *forms])

    def _cite(self, nodes: Iterable[Node]) -> str:
        numbers = []
        for node in nodes:
            if node.equation not in self.numbers:
                self.numbers[node.equation] = len(self.numbers) + 1
                self.waiting.append(node)
            numbers.append(f"({self.numbers[node.equation]})")
        return ", ".join(numbers)

    def displayed(self, links: Sequence[Link]) -> list[doc.Block]:
        """A chain as lines. A line that repeats the one before is left out."""
        kept: list[Link] = []
        for link in links:
            if kept and link.mark == "==" and unordered(link.formula) == unordered(kept[-1].formula):
                is_last = len(kept) > 1 and link is links[-1]
                kept[-1] = kept[-1]._replace(formula=link.formula) if is_last else kept[-1]
            else:
                kept.append(link)
        return self._with_names(kept if len(kept) > 1 else [links[0], *links[1:][-1:]])

    def _with_names(self, kept: Sequence[Link]) -> list[doc.Block]:
        formulas = self.names.shortened([link.formula for link in kept])
        for meaning, name in self.names.named.items():
            self.shapes[name.text] = shape_of(meaning, self.shapes)
        found: list[doc.Block] = [
            self._lines([x._replace(formula=f) for x, f in zip(kept, formulas, strict=True)])
        ]
        explained, self.names.fresh = self.names.fresh, []
        if explained:
            rows = [
                line
                for name, tree in explained
                for line in self._lines([Link("", name), Link("==", tree)]).lines
            ]
            found += [doc.Paragraph("where"), doc.Equations(rows)]
        return found

    def _lines(self, links: Sequence[Link]) -> doc.Equations:
        lines = []
        for mark, formula, reason in links:
            (_, first), *rest = parts = broken(formula)
            for sign, part in [(mark, first), *rest]:
                lines.append(
                    doc.EquationLine(None, sign, self.written(part), reason * (part is parts[-1][1]))
                )
        margin, widest = length(links[0].formula), max(length(line.right.tree) for line in lines)
        if len(lines) > 1 and margin <= _SHORT and margin + widest <= WIDTH:
            lines[:2] = [lines[1]._replace(left=lines[0].right)]
        return doc.Equations(lines)

    def _claim(self, node: Node) -> Iterator[doc.Block]:
        step, claims = node.step, [child for child in node.children if child.step.goal.is_condition]
        if step.rule in _CHAINED and all(link.is_relation for link in parts_of(step.goal, "And")):
            yield from self._chains(node, claims[-1] if claims else None)
            return
        if step.rule == "cases":
            for branch, child in zip(parts_of(step.outcome, "Or"), claims, strict=True):
                yield doc.Paragraph((doc.Strong("Case"), " ", self.written(branch), "."))
                yield from self.blocks(child)
            return
        if step.rule == "granted":
            yield doc.Paragraph(f"The next steps use {self._cite(claims[:1])}.")
            claims = claims[1:]
        elif step.rule == "lemma":
            yield doc.Paragraph(("By ", *self._reason(node), ", ", self.written(step.outcome), "."))
            claims = claims[1:]
        elif step.rule == "monotone":
            x, start, t = (self.written(read(text)) for text in step.given)
            slope = ("The margin between the sides does not shrink on the way from ", start, " to ", x)
            yield doc.Paragraph((*slope, ", by the sign of its derivative at each ", t, " between them:"))
            yield from self._claim(claims[0])
            margin = self.written(claims[1].step.goal.args[0])
            yield doc.Paragraph(("At ", start, " it starts from ", margin, "."))
            claims = claims[1:] if claims[1].step.goal.symbols else []
        elif not step.rule.startswith("each") or step.rule == "each_entry":
            title, shown = self.title(step.rule), step.goal if step.outcome.head == "True" else step.outcome
            cited = self._cite(child for child in node.children if child not in claims)
            if (
                not claims
                or claims[0].step.goal != shown
                or cited
                or step.rule in ("each_entry", "fixed_size")
            ):
                yield doc.Paragraph(f"{title}{f', with {cited}' * bool(cited)}:")
                yield from (
                    self.statement(tree_of(shown)) if not claims or claims[0].step.goal != shown else ()
                )
        for child in claims:
            yield from self._claim(child)

    def statement(self, condition: SyntaxTree) -> Iterator[doc.Block]:
        """Each comparison in a condition, displayed."""
        for part in condition.parts if condition.kind == "and" else [condition]:
            if length(part) <= WIDTH or part.kind != "comparison":
                yield doc.Equations([doc.EquationLine(None, "", self.written(part))])
                continue
            links = list(map(Link, ("", *part.marks), part.parts))
            widest = max(length(line) for side in part.parts for _, line in broken(side))
            yield from [self._lines(links)] if widest <= _LONGEST_STATED else self._with_names(links)

    def _chains(self, node: Node, closing: Node | None) -> Iterator[doc.Block]:
        """Each comparison: down from its left side to a closed form, across, and up to its right side."""
        step, chain = node.step, list[Link]()
        links, closed = parts_of(step.goal, "And"), parts_of(step.outcome, "And")
        closing = closing.children[0] if closing and closing.step.rule == "scalars" else closing
        is_plain = closing is None or closing.step.rule == "algebra"
        lemmas = [child for child in node.children if child.step.rule in _OF_MATRICES]
        works = [child for child in node.children[: -1 if closing else None] if child not in lemmas]
        for lemma in lemmas:
            yield from self._claim(lemma)
        yield from [doc.Paragraph("So")] * bool(lemmas)
        for at, link in enumerate(links):
            ends = closed[at].args if len(closed) == len(links) and closed[at].is_relation else (None, None)
            down, up = (self._descent(side, works, end) for side, end in zip(link.args, ends, strict=True))
            across = "algebra" if link.head == "==" else "by signs" if link.symbols else "in digits"
            middle = Link(link.head, up[-1].formula, (across if is_plain else "shown below",))
            back = [Link("==", a.formula, b.reason) for a, b in zip(up[-2::-1], up[::-1], strict=False)]
            if chain and links[at - 1].args[1] != link.args[0]:
                yield from self.displayed(chain)
                chain = []
            if chain and len(down) > 1:  # that side was just reached from its closed form
                down = [down[0], down[-1]._replace(reason=("as above",))]
            chain += [*down[bool(chain) :], middle, *back]
        used = {child.step.goal for link in links for child in _within(link, works)}
        others = self._cite(child for child in works if child.step.goal not in used)
        yield from self.displayed(chain)
        if others:
            yield doc.Paragraph(f"This uses {others}.")
        if closing is not None and not is_plain:
            yield from self._claim(closing)

    def _descent(self, side: Term, nodes: Sequence[Node], closed: Term | None) -> list[Link]:
        """A side as its author wrote it, and each form that it takes on the way to a closed one."""
        first, *others = self.own.get(side) or [tree_of(side)]
        found = [Link("", first), *(Link("==", tree, ("definition",)) for tree in others)]
        found += [Link("==", tree_of(_tidy(term)), reason) for term, reason in self._opened(side, nodes)]
        if closed is not None and side.has(*BINDERS) and not _within(side, nodes):
            found.append(Link("==", tree_of(closed), (self.title("invariants").lower(),)))
        return found

    def _opened(self, term: Term, nodes: Sequence[Node]) -> Iterator[tuple[Term, Reason]]:
        """The forms that a term takes as the nodes settle its integrals and sums."""
        parts = _within(term, nodes)
        if len(parts) == 1 and parts[0].equation not in self.numbers:
            for form, reason in self._unfolded(parts[0]):
                yield _put(term, {parts[0].step.goal: form}), reason
        elif parts:
            titles = {self._reason(part)[:1] for part in parts if not part.children}
            is_direct = len(titles) == 1 and not any(part.children for part in parts)
            reason = titles.pop() if is_direct else (f"by {self._cite(parts)}",)
            yield _put(term, {part.step.goal: value_of(part) for part in parts}), reason

    def _unfolded(self, node: Node) -> Iterator[tuple[Term, Reason]]:
        """The forms that one integral or sum takes, down to its value."""
        step = node.step
        after = _within(step.outcome, node.children)
        inner = [child for child in node.children if child not in after]
        before = _within(step.goal.args[0], inner) if step.goal.args else []
        for body, reason in self._opened(step.goal.args[0], before) if before else ():
            yield Term(step.goal.head, _tidy(body), *step.goal.args[1:]), reason
        if step.rule == "granted":  # it changes nothing, so the next line cites its condition
            (form, reason), *others = self._opened(step.outcome, after)
            yield from [(form, (*reason, f", with {self._cite(inner)}")), *others]
            return
        if step.rule != "inner" or not before:
            aside = [child for child in inner if child not in before and step.rule != "lemma"]
            yield step.outcome, (*self._reason(node), *[f", with {self._cite(aside)}"] * bool(aside))
        yield from self._opened(step.outcome, after)

    def _reason(self, node: Node) -> Reason:
        step, title = node.step, self.title(node.step.rule)
        is_name = title.split()[0].endswith("'s")
        found: Reason = (title if is_name else title[0].lower() + title[1:],)
        if step.rule == "lemma":
            name = self.lemmas.get(step.given[0])
            point = zip(*(map(read, step.given[first::2]) for first in (3, 4)), strict=True)
            values = [x for a, b in point if a != b for x in (", ", self.written(a), " = ", self.written(b))][
                1:
            ]
            found = (name or f"lemma {self._cite(node.children[:1])}", *[" at "] * bool(values), *values)
        elif step.rule == "substitute":
            found = (self.written(step.goal.args[1]), " = ", self.written(read(step.given[1])))
        elif step.rule in ("antiderivative", "telescope"):
            primitive = tree_of(read(step.given[0]))
            found = ("by parts",) if len(step.given) > 1 else found
            found += (": ", self.written(primitive)) if length(primitive) <= 2 * _SHORT else ()
        needs = (part for need in step.needs for part in trees.conjuncts(tree_of(need)))
        said = doc.separated(map(self.written, islice(filter(self._is_news, needs), _MOST_CONDITIONS)))
        return (*found, *[", as "] * bool(said), *said)

    def _is_news(self, need: SyntaxTree) -> bool:
        """Whether a condition on the claim's own symbols is not assumed, said before or plain from signs."""
        if need.kind != "comparison" or not trees.free_names(need) <= self.free or length(need) > _SHORT:
            return False
        is_plain = need.marks[0] not in ("<", ">") or (
            need.parts[1].text == "0" and "-" not in trees.text_of(need)
        )
        if is_plain or unordered(need) in self.said:
            return False
        self.said.append(unordered(need))
        return True
