"""The densities of vectors of any size, as text for `KL`, `Entropy`, `Expectation` and `pdf` in a claim."""

from collections.abc import Iterable, Mapping

from symbcpd.errors import FormulaError
from symbcpd.proof.checker.arrays import shapes
from symbcpd.proof.checker.reading import read, term_of
from symbcpd.symbolic.parser import SyntaxTree, parse_tree
from symbcpd.symbolic.trees import name, substituted, text_of

_SQUARE = "(x - mean) @ inv({0}) @ (x - mean)"
# Each family's region and density, in its parameters, the variable x of size n, and an index i.
_FAMILIES = {
    "MultivariateNormal": (
        ("mean", "cov"),
        "Reals",
        f"exp(-({_SQUARE.format('cov')})/2)/sqrt((2*pi)^n*det(cov))",
    ),
    "MultivariateT": (
        ("mean", "shape", "nu"),
        "Reals",
        "gamma((nu + n)/2)/(gamma(nu/2)*sqrt((nu*pi)^n*det(shape)))"
        f"*(1 + {_SQUARE.format('shape')}/nu)^(-(nu + n)/2)",
    ),
    "Normal": (
        ("mean", "sd"),
        "Reals",
        "Product((exp(-(x - mean)^2/(2*sd^2))/(sqrt(2*pi)*sd))[i], (i, 0, n - 1))",
    ),
    "Dirichlet": (
        ("a",),
        "Simplex",
        "gamma(Sum(a[i], (i, 0, n - 1)))/Product(gamma(a[i]), (i, 0, n - 1))"
        "*Product(x[i]^(a[i] - 1), (i, 0, n - 1))",
    ),
}


def declares_arrays(assumptions: Iterable[str]) -> bool:
    return any(read(text).has(*shapes.DECLARATIONS) for text in assumptions)


def shape_of(
    tree: SyntaxTree, assumptions: Iterable[str], bound: Mapping[str, str] | None = None
) -> tuple[str, ...]:
    """(), (n,) or (rows, columns). `bound` has the sizes of the vectors that integrals around it bind.

    >>> shape_of(parse_tree("A.T @ y"), ["matrix(A, k, n)", "vector(y, k)"])
    ('n',)
    """
    vectors = [f"vector({x}, {n})" for x, n in (bound or {}).items()]
    arrays = shapes.declared([read(text) for text in (*vectors, *assumptions)])
    return tuple(str(n) for n in shapes.shape(shapes.shaped(term_of(tree), arrays)) if n != 1)


def array_density(
    call: SyntaxTree, x: str, assumptions: Iterable[str], index: str, bound: Mapping[str, str] | None = None
) -> tuple[str, str] | None:
    """The density at `x` of a distribution with array parameters, and its region; None for any other.

    `index` is a name that is not in use.
    """
    if call.kind != "call" or call.text not in _FAMILIES:
        return None
    from symbcpd.symbolic.reader import by_position

    names, region, formula = _FAMILIES[call.text]
    given, assumptions = by_position(call, names), list(assumptions)
    values = {key: value for key, value in zip(names, given, strict=False) if value is not None}
    if len(values) != len(names) or len(given) != len(names):
        raise FormulaError(f"{text_of(call)} lacks a parameter. Write {call.text}({', '.join(names)}).")
    sizes = [n for value in values.values() for n in shape_of(value, assumptions, bound)]
    if not sizes:
        return None
    values |= {"x": parse_tree(x), "n": parse_tree(sizes[0])}
    body = _renamed(parse_tree(formula), index)
    return text_of(substituted(body, values)), f"{region}({sizes[0]})"


def _renamed(tree: SyntaxTree, index: str) -> SyntaxTree:
    parts = tuple(_renamed(part, index) for part in tree.parts)
    return name(index) if tree == name("i") else tree._replace(parts=parts)
