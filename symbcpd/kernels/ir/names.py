"""Identifiers for generated source. Users' names reach it only through here."""

import re
from collections.abc import Hashable, Iterable

_LONGEST = 40


class Names:
    """Gives each thing an ASCII identifier of its own, as like its name as the language allows."""

    def __init__(self, reserved: Iterable[str]) -> None:
        self._taken = set(reserved)
        self._given: dict[Hashable, str] = {}
        self._tried: dict[str, int] = {}

    def __call__(self, thing: Hashable, name: str) -> str:
        """
        >>> names = Names(reserved=["lambda"])
        >>> [names(text, text) for text in ["lambda", "X[t-1]", "X(t-1)", "2 + 2", "lambda"]]
        ['lambda_2', 'X_t_1', 'X_t_1_2', 'v2_2', 'lambda_2']
        """
        if thing not in self._given:
            stem = re.sub("[^A-Za-z0-9]+", "_", name).strip("_")[:_LONGEST]
            identifier = stem = stem if stem[:1].isalpha() else f"v{stem}"
            while identifier in self._taken:
                self._tried[stem] = self._tried.get(stem, 1) + 1
                identifier = f"{stem}_{self._tried[stem]}"
            self._taken.add(identifier)
            self._given[thing] = identifier
        return self._given[thing]
