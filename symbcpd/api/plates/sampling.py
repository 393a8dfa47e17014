"""Sampling a model with plates, one class at a time, with its members as the cases."""

from typing import Any

import numpy as np

from symbcpd.api.model import Model
from symbcpd.api.plates.queries import values_of
from symbcpd.formats.cells import Numerals
from symbcpd.formats.data import encoder_of
from symbcpd.inference.core.runtime import generator
from symbcpd.inference.plates.formulas import Setting, aggregated
from symbcpd.network.graph import Network
from symbcpd.network.layout import plain
from symbcpd.network.plates.reading import order_of
from symbcpd.network.plates.structure import TOP, Population


def class_model(network: Network, name: str) -> Model:
    """One class as a model, whose inputs are its parents and its parameters that are in plates."""
    node: Any = network.nodes[name]
    classes, own = network.plates.classes, sorted(node.cpd.names.intersection(network.plates.own_values))
    nodes: dict[str, Any] = {each: {"input": True} for each in own}
    for each in (*node.parents, node):
        values = {"states": plain(each.states)} if each.states else {"size": each.size} if each.size else {}
        nodes[each.name] = (classes["nodes"][name] if each is node else {"input": True}) | values
    nodes[name]["parents"] = [*(each.name for each in node.parents), *own]
    shared = {
        key: given for key, given in classes["parameters"].items() if key not in network.plates.own_values
    }
    return Model(classes | {"parameters": shared, "nodes": nodes}, network.source)


def sample(network: Network, population: Population, models: Any, seed: Any, options: Any) -> dict[str, Any]:
    """See `PlateModel.sample`. `models` gives each class's `class_model`."""
    plates, random, columns = population.plates, generator(seed), dict(population.columns)
    setting, shown = Setting(network, population, columns), values_of(network, population)
    for name in order_of(network):
        node, plate = network.nodes[name], plates.home[name]
        if node.cpd:
            inputs = {each: shown[each][setting.linked(plate, each)] for each in models(name) if each != name}
            own_seed = int(random.integers(2**63))
            drawn = models(name).sample(setting.size(name), seed=own_seed, inputs=inputs or None, **options)
            shown[name] = drawn[name]
            columns[name] = (
                encoder_of(node).encode(drawn[name], Numerals())[0] if node.states else drawn[name]
            )
        elif name in plates.aggregates:
            shown[name] = aggregated(setting, name)
        else:
            shown[name] = node.decode(columns[name]) if node.states else columns[name]
    names = [name for name in network.nodes if name not in plates.aggregates]

    def table(plate: str, keys: Any, nodes: list[str]) -> dict[str, np.ndarray]:
        found = {key: label_column(population, key)[population.of(plate, key)] for key in keys}
        return found | {name: shown[name][setting.linked(plate, name)] for name in nodes}

    lowest = max(plates.plates, key=plates.depth)
    if population.is_long and all(plates.reaches(lowest, each) for each in plates.plates):
        is_numbered = plates.plates[lowest].links and population.labels[lowest] == list(
            range(population.size(lowest))
        )
        return table(lowest, [each for each in plates.plates if each != lowest or not is_numbered], names)
    tables: dict[str, Any] = {name: shown[name][0] for name in names if plates.home[name] == TOP}
    for plate, declared in plates.plates.items():
        tables[plate] = table(
            plate, [plate, *declared.links], [each for each in names if plates.home[each] == plate]
        )
    return tables


def label_column(population: Population, plate: str) -> np.ndarray:
    labels = population.labels[plate]
    return np.array(labels, None if all(type(each) is int for each in labels) else object)
