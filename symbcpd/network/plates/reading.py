"""Reading a layout with `[plates]`. Each class of nodes is read once, whatever the number of members."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from typing import Any

import sympy as sp

from symbcpd.errors import ModelError, located
from symbcpd.network.graph import Network
from symbcpd.network.layout import Layout
from symbcpd.network.plates.structure import TOP, Aggregate, Plate, Plates
from symbcpd.network.reading import _LAGGED, _count, _table, read_network, read_parameter
from symbcpd.symbolic.parser import SyntaxTree, excerpt, parse_tree
from symbcpd.symbolic.reader import FormulaReader, _lag, lagged_name, suggestion
from symbcpd.symbolic.trees import free_names, text_of
from symbcpd.symbolic.values import scalar

MAX_MEMBERS = 10_000_000
AGGREGATES = ("mean", "sum", "max", "min", "count")


def read_classes(layout: Layout, source: str = "") -> Network:
    """The network of the classes, with its `plates`."""
    with located("[plates]"):
        plates = Plates(_plates(_table(layout["plates"])), {})
    plates.classes.update({key: value for key, value in layout.items() if key != "plates"})
    for key, kind in (("parameters", "parameter"), ("nodes", "node")):
        with located(f"[{key}]"):
            plates.classes[key] = declared = dict(_table(layout.get(key, {})))
        for name, given in declared.items():
            with located(f"{kind} {name!r}"):
                declared[name] = _without_plate(name, given, plates)
                if key == "parameters" and plates.home[name]:
                    declared[name] = _of_one_member(name, declared[name], plates)
    nodes = plates.classes["nodes"]
    for name, given in list(nodes.items()):
        with located(f"node {name!r}"):
            nodes[name] = _with_aggregates(name, _table(given), plates)
    for name, aggregate in plates.aggregates.items():
        is_static = all(nodes[each].get("static") is True for each in aggregate.parents)
        nodes[name] = {"input": True} | ({"static": True} if is_static else {})
    network = replace(read_network(plates.classes, source), plates=plates)
    for name, node in network.nodes.items():
        plates.home.setdefault(name, TOP)  # the step number
        with located(f"node {name!r}"):
            for each in plates.own_values.keys() & {each for _, cpd in node.cpds() for each in cpd.names}:
                _check_reach(plates, plates.home[name], each, "parameter")
    for name, aggregate in plates.aggregates.items():
        with located(f"the aggregate {name}"):
            plates.aggregates[name] = aggregate._replace(formula=_formula(aggregate, network))
    order_of(network)
    return network


def parents_of(network: Network, name: str) -> tuple[str, ...]:
    """A class's parents that are not lagged. Those of an aggregate are the nodes that it reads."""
    aggregate = network.plates and network.plates.aggregates.get(name)
    return (
        aggregate.parents
        if aggregate
        else tuple(each.name for each in network.nodes[name].parents if not each.lag)
    )


def order_of(network: Network) -> list[str]:
    """The classes and the aggregates, each after its parents."""
    try:
        return list(
            TopologicalSorter({name: parents_of(network, name) for name in network.nodes}).static_order()
        )
    except CycleError as error:
        raise ModelError(
            f"the ground nodes would form the cycle {' -> '.join(error.args[1]):.400}. "
            "Remove one of these parents."
        ) from None


def each_formula(written: Any, change: Callable[[SyntaxTree], SyntaxTree]) -> Any:
    """A CPD as written, with each of its formulas changed."""
    if isinstance(written, list):
        return [each_formula(part, change) for part in written]
    if isinstance(written, dict):
        return {key: each_formula(part, change) for key, part in written.items()}
    if not isinstance(written, str):
        return written
    with located(f"formula {excerpt(written)}"):
        tree = parse_tree(written)
        return written if (changed := change(tree)) == tree else text_of(changed)


def _plates(declared: Mapping[str, Any]) -> dict[str, Plate]:
    if not declared:
        raise ModelError("it is empty. Add a plate, such as Student = {}, or remove it.")
    found = {}
    for name, given in declared.items():
        with located(f"plate {name!r}"):
            if not name.strip():
                raise ModelError("it has no name. Give it one.")
            found[name] = _plate(_table(given, ("links", "members", "description")), declared)
    try:
        order = list(TopologicalSorter({name: plate.links for name, plate in found.items()}).static_order())
    except CycleError as error:
        raise ModelError(f"the links form the cycle {' -> '.join(error.args[1]):.400}. Remove one.") from None
    return {name: found[name] for name in order}


def _plate(given: Mapping[str, Any], declared: Mapping[str, Any]) -> Plate:
    links, members = given.get("links", []), given.get("members")
    links = links if isinstance(links, list) else [links]
    for link in links:
        _check_plate(link, declared, "it links to")
        if links.count(link) > 1:
            raise ModelError(f"it links to {link!r} twice. Keep one.")
    if members is None:
        return Plate(tuple(links))
    if not isinstance(members, list):
        count = _count(members, "`members`, if not a list,", MAX_MEMBERS)
        return Plate(tuple(links), each=count) if links else Plate((), tuple(range(count)))
    _count(len(members), "the number of `members`", MAX_MEMBERS)
    seen = set()
    for label in members:
        if type(label) not in (str, int) or label == "":
            raise ModelError(f"{label!s:.80} cannot be a member. Give a label in quotes, or a whole number.")
        if str(label) in seen:
            raise ModelError(f"the member {label!r} is listed twice. Keep one.")
        seen.add(str(label))
    return Plate(tuple(links), tuple(members))


def _check_plate(name: Any, declared: Mapping[str, Any], role: str) -> None:
    if not isinstance(name, str) or name not in declared:
        raise ModelError(
            f"{role} {name!r:.80}, which is no plate.{suggestion(str(name), declared)} "
            f"Name one of {', '.join(declared):.200}, or add it under [plates]."
        )


def _without_plate(name: str, given: Any, plates: Plates) -> Any:
    if name in plates.plates:
        raise ModelError("a plate has the same name. Rename one.")
    plates.home[name] = TOP
    if not isinstance(given, dict) or "plate" not in given:
        return given
    _check_plate(given["plate"], plates.plates, "it is in")
    plates.home[name] = given["plate"]
    return {key: value for key, value in given.items() if key != "plate"}


def _of_one_member(name: str, given: dict[str, Any], plates: Plates) -> dict[str, Any]:
    """A parameter that has a value for each member, as it is for the first of them."""
    value, members = given.get("value"), plates.plates[plates.home[name]].members
    if isinstance(value, list) and members is not None and len(value) == len(members):
        value = dict(zip(map(str, members), value, strict=True))
    values = list(value.values()) if isinstance(value, dict) else [value]
    if not values or "shape" in given or any(isinstance(each, list | dict) for each in values):
        raise ModelError(
            "in a plate it is one number for each member. Give one value for all, a table keyed by the "
            "members' labels, or a list as long as the plate's `members`."
        )
    for each in set(values[1:]):
        read_parameter(name, given | {"value": each})
    plates.own_values[name] = value
    return given if value is None else given | {"value": values[0]}


def _check_reach(plates: Plates, plate: str, name: str, role: str) -> None:
    if plates.reaches(plate, other := plates.home[name]):
        return
    here = f"plate {plate!r}" if plate else "no plate"
    if role == "parent" and plates.reaches(other, plate):
        fix = f"Read its many members through mean({name}), sum, max or count."
    else:
        fix = f"Add {other!r} to the links of {plate!r}, or move" if plate else "Move"
        fix += f" the node to a plate that links to {other!r}."
    raise ModelError(
        f"it is in {here}, from which no link leads to plate {other!r} of its {role} {name!r}. {fix}"
    )


def _with_aggregates(name: str, given: dict[str, Any], plates: Plates) -> dict[str, Any]:
    """The node with an input in place of each aggregate."""
    home, plate, listed = plates.home, plates.home[name], given.get("parents", [])
    listed = listed if isinstance(listed, list) else [listed]
    if not all(isinstance(each, str) for each in listed):
        return given  # `read_network` says what is wrong
    labels = {text: _parent(text, plates.classes["nodes"]) for text in listed}
    parents = [each for each in labels.values() if each]
    far = {each for each, _ in parents if not plates.reaches(plate, home[each])}
    found: dict[tuple[str, int], Aggregate] = {}

    def replaced(tree: SyntaxTree) -> SyntaxTree:
        if tree.kind in ("name", "quoted") and tree.text in far:
            _check_reach(plates, plate, tree.text, "parent")
        if not (tree.kind == "call" and tree.text in AGGREGATES and far & free_names(tree)):
            return tree._replace(parts=tuple(map(replaced, tree.parts)))
        used: set[tuple[str, int]] = set()
        tree = _without_lags(tree, home, used)
        read, lags = tuple(each for each, lag in parents if (each, lag) in used), {lag for _, lag in used}
        if len(tree.parts) != 1 or used.difference(parents) or len(lags) > 1:
            raise ModelError(
                f"{tree.text} takes one formula, in the node's parents alone, all of one step. Add any other "
                f"node to `parents`, and put parameters outside, as in b*{tree.text}({min(far)})."
            )
        lowest, lag = max((home[each] for each in read), key=plates.depth), lags.pop()
        for each in read:
            if not (plates.reaches(lowest, plate) and plates.reaches(lowest, home[each])):
                _check_reach(plates, plate if each in far else lowest, each, "aggregated parent")
        label = text_of(tree).replace("`", "")
        label += f" by {plate or 'all'}" * (home.get(label, plate) != plate)
        home[label], found[label, lag] = plate, Aggregate(tree.text, lowest, tree.parts[0], sp.S.One, read)
        return SyntaxTree("quoted", lagged_name(label, lag))

    if not far or "cpd" not in given:
        return given
    cpds = {key: each_formula(given[key], replaced) for key in ("cpd", "initial") if key in given}
    for each in sorted(far.difference(*(aggregate.parents for aggregate in found.values()))):
        _check_reach(plates, plate, each, "parent")
    plates.aggregates.update({label: aggregate for (label, _), aggregate in found.items()})
    near = [text for text in listed if not (parent := labels[text]) or parent[0] not in far]
    return given | cpds | {"parents": [*near, *(lagged_name(*each) for each in found)]}


def _parent(text: str, nodes: Mapping[str, Any]) -> tuple[str, int] | None:
    """A parent's name and lag; None if `read_network` will refuse it."""
    if text in nodes:
        return text, 0
    lagged = _LAGGED.fullmatch(text := text.strip().strip("`"))
    name = lagged[1].strip("`") if lagged else text
    return (
        (name, int((lagged and lagged[3]) or 0))
        if name in nodes and not (lagged and lagged[2] == "+")
        else None
    )


def _without_lags(tree: SyntaxTree, names: Mapping[str, Any], used: set[tuple[str, int]]) -> SyntaxTree:
    """The tree with X for X[t-k]. `used` gains each of `names` that it reads, with its lag."""
    base, *indices = tree.parts if tree.kind == "index" else [tree]
    if base.kind in ("name", "quoted") and base.text in names:
        used.add((base.text, (lag := _lag(indices[0]) if indices else None) or 0))
        indices = [_without_lags(each, names, used) for each in indices[lag is not None :]]
        return tree._replace(parts=(base, *indices)) if indices else base
    return tree._replace(parts=tuple(_without_lags(part, names, used) for part in tree.parts))


def _formula(aggregate: Aggregate, network: Network) -> sp.Expr:
    """What is aggregated, for one member. `count` counts all members, or those that meet a condition."""
    argument = aggregate.argument
    if aggregate.function == "count" and argument.kind in ("name", "quoted"):
        return sp.S.One
    if aggregate.function == "count" and argument.kind not in ("comparison", "and", "or", "not"):
        raise ModelError("count takes a node, or a condition such as Score > 0. To add values up, use sum.")
    names: dict[str, Any] = {}
    for parent in aggregate.parents:
        names |= network.nodes[parent].in_formulas()
    return scalar(FormulaReader(names, closed=True).read(text_of(argument)))
