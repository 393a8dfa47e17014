"""Write reference.md from the signatures and docstrings of the public names: `python docs/reference.py`."""

import ast
import dataclasses
import inspect
import textwrap
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import symbcpd as sc

SECTIONS = {
    "Models": "load examples Model ModelNode",
    "Inference": "Kernel Stream Posterior Marginal Moments GaussianMixture Path Paths Gradient "
    "LogLikelihoods",
    "Static queries": "Beliefs Explained",
    "Plates": "PlateModel PlateBeliefs MemberMoments MemberMarginal PlateFit",
    "Learning": "Fit learn Learned",
    "Proofs": "prove Proof ModelProof prove_file Proofs evaluate Evaluation "
    "normalise Normaliser verify load_proof",
    "Divergences": "kl renyi jensen_shannon hellinger total_variation cross_entropy entropy Divergence",
    "Other libraries' distributions": "as_text",
    "Unified densities": "unify UnifiedDensity UnifiedNetwork PosteriorError PosteriorBound",
    "Compiled formulas": "lambdify CompiledFunction",
    "Reports": "Report compare DivergenceReport plot_example",
}
HEAD = """# Reference

Every public name of `import symbcpd as sc`. `python docs/reference.py` writes this page from the docstrings,
and `help(sc.Model.filter)` shows the same with types and examples.
`symbcpd COMMAND --help` lists a command's options.
"""
# These serve the renderers and the command line.
NOT_PUBLIC = {"blocks", "columns", "fields", "keys", "network", "of"}


def prose(docstring: str | None) -> str:
    """A docstring up to its first example."""
    return inspect.cleandoc(docstring or "").split(">>>")[0].strip()


def call(name: str, function: Any) -> str:
    """The name with its arguments and their defaults."""
    parameters = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name not in ("self", "cls")]
    return f"{name}{inspect.Signature(bare)}"


def attributes(owner: type) -> Iterator[tuple[str, str]]:
    """Each attribute that is followed by a docstring, in the class's body or its methods."""
    for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(owner)))):
        for first, second in pairwise(node.body if isinstance(node, ast.ClassDef | ast.FunctionDef) else ()):
            if isinstance(first, ast.Assign | ast.AnnAssign) and isinstance(second, ast.Expr):
                target = first.targets[0] if isinstance(first, ast.Assign) else first.target
                if isinstance(second.value, ast.Constant):
                    yield ast.unparse(target).removeprefix("self."), prose(second.value.value)


def members(public: type) -> Iterator[str]:
    found: dict[str, tuple[str, str]] = {}
    for owner in reversed([each for each in public.__mro__ if each.__module__.startswith("symbcpd")]):
        found |= {name: (name, text) for name, text in attributes(owner)}
        for name in vars(owner):
            member = getattr(public, name, None)
            if inspect.isfunction(member) or inspect.ismethod(member):
                found[name] = call(name, member), prose(inspect.getdoc(member))
            elif hasattr(member, "__get__"):
                found[name] = name, prose(member.__doc__)
    if dataclasses.is_dataclass(public):
        for each in dataclasses.fields(public):
            if each.repr:
                found.setdefault(each.name, (each.name, ""))
    for name, (heading, text) in found.items():
        if not name.startswith("_") and name not in NOT_PUBLIC:
            yield f"- `{heading}`" + (f": {' '.join(text.split())}" if text else "")


def entry(name: str) -> Iterator[str]:
    public = getattr(sc, name)
    yield f"### `sc.{name}`"
    if not inspect.isclass(public):
        yield f"`{call(name, public)}`"
    yield prose(public.__doc__)
    if inspect.isclass(public):
        yield "\n".join(members(public))


def page() -> str:
    parts = [HEAD.strip()]
    for title, names in SECTIONS.items():
        parts += [f"## {title}", *(part for name in names.split() for part in entry(name))]
    rows = ["| Name | Is a | Meaning |", "|---|---|---|"]
    for name in sorted(set(sc.__all__).difference(*map(str.split, SECTIONS.values()))):
        error = getattr(sc, name)
        assert issubclass(error, Exception), f"give {name} a place in SECTIONS"
        bases = ", ".join(f"`{base.__name__}`" for base in error.__bases__)
        rows.append(f"| `sc.{name}` | {bases} | {prose(error.__doc__)} |")
    return "\n\n".join([*parts, "## Errors and warnings", "\n".join(rows)]) + "\n"


if __name__ == "__main__":
    Path(__file__).with_suffix(".md").write_text(page(), encoding="utf-8")
