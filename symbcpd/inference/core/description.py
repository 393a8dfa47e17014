"""The text of `Kernel.plan`, in the layout that all engines share."""

from collections.abc import Mapping

from symbcpd.inference.core.runtime import Settings

_BACKENDS = {
    None: "native vector code, but NumPy for the first calls of a small job",
    "native": "native vector code",
    "numpy": "NumPy",
}


def listing(facts: Mapping[str, object], settings: Settings) -> str:
    """The facts that are not empty, and the backend, as aligned lines of label and text."""
    facts = {**facts, "backend": _BACKENDS[settings.backend if settings.may_compile else "numpy"]}
    return "\n".join(f"{label:<12}{fact}" for label, fact in facts.items() if fact)
