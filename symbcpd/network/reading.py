"""Reading a layout, which is a model file's tables, into a `Network`; and text into one distribution."""

import re
import sys
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace
from decimal import Decimal
from itertools import product
from typing import Any, get_args

import numpy as np
import sympy as sp

from symbcpd.errors import FormulaError, LimitError, ModelError, located
from symbcpd.network.constraints import checked
from symbcpd.network.cpds import MAX_ENTRIES, Cpd
from symbcpd.network.distributions.base import Categorical, Distribution
from symbcpd.network.distributions.families import FAMILIES
from symbcpd.network.distributions.vectors import VECTOR_FAMILIES
from symbcpd.network.entries import EntryReader
from symbcpd.network.foreign.listed import Listed
from symbcpd.network.foreign.objects import from_object
from symbcpd.network.graph import Network, Node, place_of
from symbcpd.network.language import DistributionReader, arguments_of, as_text, density_of, symbols_in
from symbcpd.network.layout import FACTS, Layout
from symbcpd.network.linear_gaussian import is_linear_gaussian
from symbcpd.network.rows import RowRule, note_on
from symbcpd.network.sequences import rewritten
from symbcpd.network.variables import Parameter, Variable, lowered, shown
from symbcpd.symbolic.constants import guarded
from symbcpd.symbolic.numbers import exact, symbolic
from symbcpd.symbolic.parser import SyntaxTree, excerpt, parse_tree
from symbcpd.symbolic.reader import FormulaReader, suggestion
from symbcpd.symbolic.values import State, object_array, quantity, spell
from symbcpd.symbolic.writing import name_of

FORMAT = 1
MAX_STATES = 100_000
MAX_SIZE = 1000
MAX_LAG = 1000
_MAX_STATE_PLACES = 1000
_FINEST_STATE = 10**_MAX_STATE_PLACES

_LAGGED = re.compile(r"(.*?)\s*\[\s*t\s*(?:([-+−])\s*(\d{1,9})\s*)?\]", re.DOTALL)
_STARTS = ("stationary", "given", "diffuse")
_NODE_KEYS = ("states", "parents", "cpd", "initial", "prior", "size", "input", "static", "description")


def read_network(layout: Layout, source: str = "") -> Network:
    """The network as written; `constraints.bound` then checks it at its parameters' values."""
    if type(version := layout.get("format", 1)) is not int or version < 1:
        raise ModelError(f"`format` is {version!r:.40}, not a version. Write format = {FORMAT}.")
    if version > FORMAT:
        raise ModelError(f"it has format {version}, and this release reads up to {FORMAT}. Upgrade symbcpd.")
    _table(layout, ("format", "title", "description", "rows", "parameters", "nodes"))
    if (rule := layout.get("rows", "probabilities")) not in get_args(RowRule):
        raise ModelError(f"`rows` is {rule!r:.40}. Write one of {', '.join(map(repr, get_args(RowRule)))}.")
    with located("[parameters]"):
        declared = _table(layout.get("parameters", {}))
    with located("[nodes]"):
        written = _table(layout.get("nodes", {}))
    if not written:
        raise ModelError("the model has no nodes. Add a [nodes.NAME] table for each variable.")
    parameters = {name: read_parameter(name, given) for name, given in declared.items()}
    variables = {}
    for name, given in written.items():
        with located(f"node {name!r}"):
            variables[name] = _variable(name, _table(given, _NODE_KEYS), parameters)
    nodes = {}
    for name, variable in variables.items():
        with located(f"node {name!r}"):
            parents = _parents(written[name].get("parents", []), variables)
            nodes[name] = Node(name, variable.kind, variable.states, variable.size, parents=parents)
            nodes[name] = replace(nodes[name], static=_flag(written[name], "static"))
    network = Network(nodes, parameters, str(layout.get("title", "")), source)
    _check_names(network)
    notes: dict[str, str] = {}
    for name in network.order:
        nodes[name] = _with_cpds(nodes[name], written[name], network, rule, notes)
    nodes = rewritten(network)
    _check_starts(nodes)
    return replace(network, nodes=nodes, notes=notes)


def read_distribution(given: Any) -> Distribution:
    """A checked distribution from text, a SymPy density, or any object that `foreign` knows.

    A bare formula is a density in its only symbol, or else in x. Its support is the real line, or a half-line
    if that symbol is declared nonnegative or nonpositive.

    >>> print(read_distribution("StudentT(3)"))
    StudentT(3, 0, 1)
    """
    if isinstance(given, Distribution):
        return given
    names = {} if isinstance(given, str) else _symbols_by_name(given)
    given = given if isinstance(given, str) else from_object(given)
    given = given.text() if isinstance(given, Listed) else given
    if not isinstance(given, str | sp.Basic):
        fix = "Give text such as 'Normal(0, 1)', a list of probabilities, or one of SciPy or SymPy"
        raise ModelError(f"{given!r:.80} is not a distribution. {fix}.")
    text = given if isinstance(given, str) else as_text(given)
    found = DistributionReader(names).read(text)
    with located(excerpt(text)):
        if isinstance(found, np.ndarray) and found.ndim == 1 and all(isinstance(p, sp.Expr) for p in found):
            found = Categorical.of(found)
        if isinstance(found, sp.Expr):
            symbols = found.free_symbols
            variables = symbols if len(symbols) == 1 else {symbol for symbol in symbols if str(symbol) == "x"}
            if (x := next(iter(variables), None)) is not None:
                lo, hi = sp.S.Zero if x.is_nonnegative else -sp.oo, sp.S.Zero if x.is_nonpositive else sp.oo
                found = density_of(found, x, lo, hi)
        if not isinstance(found, Distribution):
            fix = "Name one, as in Normal(0, 1), or write a density in x"
            raise ModelError(f"it is not a distribution. {fix}.")
        return checked(found)


def _symbols_by_name(given: Any) -> dict[str, sp.Symbol]:
    """The caller's own symbols in a SymPy object, or among a list's probabilities."""
    parts = (
        given.probabilities
        if isinstance(given, Listed)
        else given
        if type(given) in (list, tuple)
        else [given]
    )
    return {name_of(s): s for part in parts if isinstance(part, sp.Basic) for s in symbols_in(part)}


def _table(given: Any, keys: Collection[str] | None = None) -> dict[str, Any]:
    """`given`, checked to be a table that has none but these keys."""
    if not isinstance(given, dict):
        raise ModelError(f"it is {given!s:.80}, not a table. Give it keys and values.")
    for key in given:
        if keys is not None and key not in keys:
            raise ModelError(f"the key {key!r:.80} is unknown.{suggestion(key, keys)} Use {', '.join(keys)}.")
    return given


def _flag(given: Mapping[str, Any], key: str) -> bool:
    if not isinstance(value := given.get(key, False), bool):
        raise ModelError(f"`{key}` is {value!r:.40}. Write true or false, without quotes.")
    return value


def _count(value: Any, what: str, limit: int) -> int:
    if type(value) is not int or value < 1:
        raise ModelError(f"{what} is {value!s:.40}. Give a whole number, 1 or more.")
    if value > limit:
        raise LimitError(f"{what} is past the limit of {limit:,}. Make it smaller.")
    return value


def read_parameter(name: str, given: Any) -> Parameter:
    with located(f"parameter {name!r}"):
        given = given if isinstance(given, dict) else {"value": given}
        _table(given, ("value", "shape", "fixed", *FACTS))
        facts = tuple(fact for fact in FACTS if _flag(given, fact))
        try:
            sp.Symbol(name, **dict.fromkeys(facts, True))
        except ValueError:
            raise ModelError(f"no number is {' and '.join(facts)}. Remove one of these.") from None
        value = _array(given["value"]) if "value" in given else None
        shape = () if value is None else value.shape
        if "shape" in given:
            sizes = given["shape"] if isinstance(given["shape"], list) else [given["shape"]]
            shape = tuple(_count(size, "a size in `shape`", MAX_ENTRIES) for size in sizes)
            _count(int(np.prod(shape, dtype=object)), "its number of entries", MAX_ENTRIES)
        if value is not None and value.shape != shape:
            raise ModelError(f"its value has shape {list(value.shape)}. Give one of shape {list(shape)}.")
        for fact, entry in product(facts, value.flat) if facts and value is not None else ():
            if not getattr(symbolic(entry), f"is_{fact}"):
                raise ModelError(f"it is declared {fact}, but holds {shown(entry)}. Change one or the other.")
        return Parameter(name, shape, value, facts, _flag(given, "fixed"))


def _array(given: Any) -> np.ndarray:
    if isinstance(given, list):
        if given and not any(isinstance(item, list | str) for item in given):
            return object_array(list(map(exact, given)))
        parts = list(map(_array, given))
        if len({part.shape for part in parts}) != 1:
            raise ModelError("its rows are empty or differ in length. Give each the same number of entries.")
        return np.stack(parts)
    if not isinstance(given, str):
        return np.array(exact(given), dtype=object)
    found = np.array(quantity(FormulaReader(closed=True).read(given)), dtype=object)
    for at, value in np.ndenumerate(found):
        if not (value.is_number and (value := guarded(value)).is_real):
            raise ModelError(f"{value} is not a finite real number. Give one.")
        found[at] = lowered(value)
    return found


def _variable(name: str, given: Mapping[str, Any], parameters: Mapping[str, Parameter]) -> Variable:
    size = _count(given["size"], "`size`", MAX_SIZE) if "size" in given else None
    if _flag(given, "input"):
        if extra := [key for key in ("cpd", "initial", "prior", "parents") if given.get(key, []) != []]:
            raise ModelError(f"an input is always given, so it has no `{extra[0]}`. Remove one of the two.")
    elif "cpd" not in given:
        raise ModelError("it has no `cpd`. Add one, or mark it with input = true.")
    if "states" in given and size is not None:
        raise ModelError("it has both `states` and `size`, but a finite node is never a vector. Remove one.")
    if "states" in given:
        return Variable(name, "finite", _states(given["states"]))
    call = _first_call(given.get("cpd"))
    if call is not None and call.text in ("Categorical", "Softmax"):
        if (count := _length(arguments_of(call)[0], parameters)) is None:
            raise ModelError("its number of states cannot be seen from its formula. Add `states`.")
        return Variable(name, "finite", tuple(range(count)))
    if call is not None and (vectors := VECTOR_FAMILIES.get(call.text)):
        first = next(
            x for x, (_, axes) in zip(arguments_of(call), vectors.signature, strict=True) if axes == 1
        )
        if size is None and (length := _length(first, parameters)):
            size = _count(length, "its number of elements", MAX_SIZE)
        return Variable(name, vectors(call.text, ()).kind, size=size)
    if call is not None and call.text == "Mass":
        return Variable(name, "count", size=size)
    family = FAMILIES.get(call.text) if call else None
    return Variable(name, family.kind if family else "continuous", size=size)


def _first_call(entry: Any) -> SyntaxTree | None:
    """The call that tells what values a node without `states` takes."""
    while isinstance(entry, list | dict) and entry:
        entry = next(iter(entry.values() if isinstance(entry, dict) else entry))
    if not isinstance(entry, str):
        return None
    with located(f"formula {excerpt(entry)}"):
        tree = parse_tree(entry, slices=True)
        while tree.kind == "call" and (inner := _wrapped_in(tree)):
            tree = inner
    return tree if tree.kind == "call" else None


def _wrapped_in(call: SyntaxTree) -> SyntaxTree | None:
    """The distribution from which a call takes its kind of value, if there is one."""
    if call.text == "Mixture" and (components := arguments_of(call)[1]).kind == "list":
        return next(iter(components.parts), None)
    if call.text == "Normalised" and len(call.parts) == 1:
        return call.parts[0]
    return arguments_of(call)[0] if call.text == "Truncated" else None


def _length(vector: SyntaxTree, parameters: Mapping[str, Parameter]) -> int | None:
    """The length of a vector, if its syntax alone shows it."""
    base = vector.parts[0] if vector.kind == "index" else vector
    if vector.kind == "list":
        return len(vector.parts)
    if any(part.kind == "slice" for part in vector.parts):
        return None
    if base.kind in ("name", "quoted") and base.text in parameters and parameters[base.text].shape:
        return parameters[base.text].shape[-1]
    return None


def _states(given: Any) -> tuple[State, ...]:
    if not isinstance(given, list):
        return tuple(range(_count(given, "`states`, if not a list,", MAX_STATES)))
    _count(len(given), "the number of `states`", MAX_STATES)
    states: list[State] = []
    seen: set[State] = set()
    for state in given:
        if not isinstance(state, str | int | Decimal) or state == "":
            raise ModelError(f"{state!r:.80} cannot be a state. Give a label or a number.")
        if not isinstance(state, str | bool):
            number = exact(state)
            if abs(number) > sys.float_info.max or number.denominator > _FINEST_STATE:
                raise LimitError(
                    f"a state is past the limit of 1e308, or of {_MAX_STATE_PLACES:,} decimal places. "
                    "Round it, or put it in quotes to make it a label."
                )
            state = number.numerator if number.denominator == 1 else number
        if state in seen or spell(state) in seen:
            raise ModelError(f"the state {spell(state)} is listed twice. Keep one.")
        seen |= {state, spell(state)}
        states.append(state)
    return tuple(states)


def _parents(given: Any, variables: Mapping[str, Variable]) -> tuple[Variable, ...]:
    parents: dict[str, Variable] = {}
    for text in given if isinstance(given, list) else [given]:
        if not isinstance(text, str):
            raise ModelError(f"the parent {text!s:.80} is not a name. Put each parent's name in quotes.")
        name, direction, steps = text.strip(), "-", 0
        if text in variables:
            name = text
        elif lagged := _LAGGED.fullmatch(name.strip("`")):
            name, direction, steps = lagged[1], lagged[2], int(lagged[3] or 0)
        name = name.strip("`")
        if name not in variables:
            fix = f"{suggestion(name, variables)} Declare it, or correct the name."
            raise ModelError(f"its parent {text!r:.80} is not a node.{fix}")
        if steps and direction == "+":
            raise ModelError(f"its parent {text!r} lies in the future. Write a lag, such as {name}[t-1].")
        parent = variables[name].lagged(_count(steps, "a lag", MAX_LAG) if steps else 0)
        if parents.setdefault(parent.label, parent) is not parent:
            raise ModelError(f"its parent {parent.label!r} is listed twice. Keep one.")
    return tuple(parents.values())


def _check_names(network: Network) -> None:
    names = [*network.parameters, *network.nodes]
    for name in names:
        if not name.strip() or "`" in name or "[t-" in name or _LAGGED.fullmatch(name):
            raise ModelError(f"{name!r} cannot be a name. Choose one without backquotes or a time index.")
    names += [symbol.name for node in network.nodes.values() if node.size for symbol in node.symbols]
    for name, count in Counter(names).items():
        if count > 1:
            raise ModelError(f"{name!r} names both a node and a parameter or an element. Rename one.")


def _with_cpds(node: Node, given: Layout, network: Network, rule: RowRule, notes: dict[str, str]) -> Node:
    """The node with its `cpd`, `initial` and `prior` read. Rescaled rows are recorded in `notes`."""

    def read(key: str, parents: tuple[Variable, ...]) -> Cpd | None:
        if key not in given:
            return None
        with located(place_of(node.name, key)):
            reader = EntryReader(Cpd(node.lagged(0), parents), network, rule)
            try:
                cpd = reader.read(given[key])
            except FormulaError:
                if key == "initial" and (hint := suggestion(str(given[key]), _STARTS)):
                    raise ModelError(f"{given[key]!r} is not a distribution.{hint}") from None
                raise
        notes.update(note_on(place_of(node.name, key), reader.rescaled, rule))
        return cpd

    cpd = read("cpd", node.parents)
    initial: Any = given.get("initial")
    if initial is not None and node.static:
        raise ModelError(f"node {node.name!r}: it is static, so its `cpd` is its start. Remove `initial`.")
    if initial is not None and not node.reach:
        raise ModelError(
            f"node {node.name!r}: it has `initial` but no lagged parent. "
            f"Remove `initial`, or add a parent such as {node.name}[t-1]."
        )
    initial = initial.strip().lower() if isinstance(initial, str) else None
    if initial not in _STARTS:
        initial = read("initial", tuple(parent for parent in node.parents if not parent.lag))
    if initial == "diffuse" and not (cpd and is_linear_gaussian(cpd, set())):
        raise ModelError(f'node {node.name!r}: only a Gaussian node can start as "diffuse". Give it a CPD.')
    return replace(node, cpd=cpd, initial=initial, prior=read("prior", ()))


def _check_starts(nodes: Mapping[str, Node]) -> None:
    """Each node with a lagged parent must say how it starts, and each `prior` must be used."""
    read_first = set()
    for name, node in nodes.items():
        for parent in (each for each in node.parents if each.lag and node.initial is None):
            if parent.lag > 1 or nodes[parent.name].prior is None:
                may_have_prior = parent.lag == 1 and not nodes[parent.name].input
                other = f", or give {parent.name!r} a `prior`" if may_have_prior else ""
                raise ModelError(
                    f"node {name!r}: it does not say how it starts, before {parent.label} exists. "
                    f'Give it `initial` (a CPD, "stationary" or "given"){other}.'
                )
            read_first.add(parent.name)
    for name, node in nodes.items():
        if node.prior is not None and name not in read_first:
            raise ModelError(
                f"node {name!r}: its `prior` would never be used, since no node without `initial` has the "
                f"parent {name}[t-1]. Remove the `prior`, or that node's `initial`."
            )
