"""The keywords that public methods share, and `checked`, which turns a wrong argument into a named error.

Arguments are compared with the annotations only after a call has failed. So anything that works as a list or
a mapping is accepted, a more specific error comes first, and a call that succeeds pays almost nothing.
"""

import inspect
import os
import sys
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from functools import wraps
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Any, Literal, TypedDict, TypeVar, Union, Unpack, cast, get_args, get_origin

import numpy as np

from symbcpd.errors import ArgumentError, Error
from symbcpd.symbolic.parser import suggestion

Names = Iterable[str] | str | None
Public = TypeVar("Public", bound=Callable[..., Any])

_KINDS: dict[Any, tuple[Any, str]] = {
    NoneType: (NoneType, "None"),
    bool: (Integral | np.bool_, "True or False"),
    int: (Integral, "a whole number"),
    float: (Real, "a number"),
    str: (str, "a string"),
    os.PathLike: (os.PathLike, "a path"),
}
_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
_SPECIAL = ("__init__", "__getitem__")


class Compiling(TypedDict, total=False):
    """The arguments of `Model.compile`. Such keywords default to None, or to False if they are flags."""

    observed: Names
    threads: int | None
    backend: str | None
    likelihoods: Names


class Estimating(TypedDict, total=False):
    particles: int | None
    components: int | None
    method: str | None
    seed: Any


class Inferring(Estimating, total=False):
    exact: bool


class Querying(TypedDict, total=False):
    soft: Any
    exact: bool
    method: str | None
    samples: int | None
    seed: int | None
    components: int | None
    damping: float | None
    iterations: int | None
    tolerance: float | None


def checked(public: Public) -> Public:
    """A function, or each public method of a class, that raises `ArgumentError` for what it does not take.

    >>> @checked
    ... def double(count: int) -> int:
    ...     return count + count
    >>> double(None)
    Traceback (most recent call last):
    symbcpd.errors.ArgumentError: double: `count` is None. Give a whole number.
    """
    if isinstance(public, type):
        for name, member in list(vars(public).items()):
            if name.startswith("_") and name not in _SPECIAL:
                continue
            if isinstance(member, classmethod):
                setattr(public, name, classmethod(checked(member.__func__)))
            elif inspect.isfunction(member):
                setattr(public, name, checked(member))
        return public

    signature = cast(Any, public).__signature__ = _unpacked(written := inspect.signature(public))
    # Any object is true or false, so a wrong flag would not fail: exact="no" would mean yes.
    flags = {name: kind for name, kind in _kinds(signature).items() if kind in (bool, bool | None)}
    names = [name for name, each in signature.parameters.items() if each.kind is each.POSITIONAL_OR_KEYWORD]
    places = {name: names.index(name) if name in names else sys.maxsize for name in flags}
    first_flag, keywords = min(places.values(), default=sys.maxsize), set(signature.parameters)
    is_unpacked = signature is not written  # then Python itself would take any keyword

    @wraps(public)
    def call(*args: Any, **named: Any) -> Any:
        if named or len(args) > first_flag:
            if is_unpacked and not named.keys() <= keywords:
                _blame(public, args, named)
            for name, at in places.items():
                if type(value := args[at] if at < len(args) else named.get(name, False)) is not bool:
                    _check(public, name, value, flags[name])
        try:
            return public(*args, **named)
        except Error:
            raise
        except Exception:
            _blame(public, args, named)
            raise

    return cast(Public, call)


def _unpacked(signature: inspect.Signature) -> inspect.Signature:
    """The signature with each keyword of `**options: Unpack[...]` by name, as `help` then shows it."""
    others = list(signature.parameters.values())
    if not others or get_origin((last := others.pop()).annotation) is not Unpack:
        return signature
    for name, kind in get_args(last.annotation)[0].__annotations__.items():
        default = False if kind is bool else None
        others.append(inspect.Parameter(name, last.KEYWORD_ONLY, default=default, annotation=kind))
    return signature.replace(parameters=others)


def _kinds(signature: inspect.Signature) -> dict[str, Any]:
    return {key: each.annotation for key, each in signature.parameters.items() if each.kind not in _VARIADIC}


def _blame(function: Callable[..., Any], args: tuple[Any, ...], named: dict[str, Any]) -> None:
    """Raise `ArgumentError` if the call does not fit the signature. Otherwise the cause lies elsewhere."""
    signature = inspect.signature(function)
    kinds = _kinds(signature)
    is_open = any(each.kind is each.VAR_KEYWORD for each in signature.parameters.values())
    known = [name for name in kinds if name not in ("self", "cls")]
    usage = f"It takes {', '.join(known) or 'no arguments'}."
    if not is_open and (unknown := [name for name in named if name not in kinds]):
        cause = f"there is no argument {unknown[0]!r:.80}.{suggestion(unknown[0], known)}"
        raise ArgumentError(f"{_name(function)}: {cause} {usage}") from None
    try:
        given = signature.bind(*args, **named).arguments
    except TypeError as error:
        raise ArgumentError(f"{_name(function)}: {error}. {usage}") from None
    for name, value in (given | named).items():
        _check(function, name, value, kinds.get(name, Any))


def _check(function: Callable[..., Any], name: str, value: Any, kind: Any) -> None:
    if not _fits(value, kind):
        raise ArgumentError(f"{_name(function)}: `{name}` is {value!r:.60}. Give {_spelled(kind)}.") from None


def _name(function: Callable[..., Any]) -> str:
    return function.__qualname__ if function.__name__ in _SPECIAL else function.__name__


def _fits(value: Any, kind: Any) -> bool:
    origin, parts = get_origin(kind) or kind, get_args(kind)
    if origin in (Union, UnionType):
        return any(_fits(value, part) for part in parts)
    if origin is Literal:
        return isinstance(value, str) and value in parts
    if origin in _KINDS:
        return isinstance(value, _KINDS[origin][0])
    if origin in (Any, inspect.Parameter.empty) or not isinstance(origin, type):
        return True
    if origin is Mapping:
        return isinstance(value, Mapping) and all(_fits(key, parts[0]) for key in value)
    if issubclass(origin, Iterable) and parts:
        if isinstance(value, str | bytes) or not np.iterable(value):
            return False
        return not isinstance(value, Collection) or all(_fits(item, parts[0]) for item in value)
    return isinstance(value, origin)


def _spelled(kind: Any) -> str:
    """An annotation in words."""
    origin, parts = get_origin(kind) or kind, get_args(kind)
    if origin in (Union, UnionType):
        return ", or ".join(map(_spelled, parts))
    if origin is Literal:
        return f"one of {', '.join(map(repr, parts))}"
    if origin in _KINDS:
        return _KINDS[origin][1]
    if origin is Mapping:
        return "a dictionary" + " whose keys are names" * (parts[0] is str)
    if issubclass(origin, Iterable) and parts:
        return "a list" + ("" if parts[0] is Any else f" in which each item is {_spelled(parts[0])}")
    return f"an instance of {origin.__name__}"


def names_of(given: Names) -> tuple[str, ...] | None:
    """One name or several, as a tuple."""
    if given is None:
        return None
    names = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    if not all(isinstance(name, Hashable) for name in names):
        raise Error(f"{given!r:.80} does not name nodes. Give a flat list of their names.")
    return names


def whole(value: Any, name: str, least: int) -> int:
    """The argument `name`, if it is an integer of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise Error(f"`{name}` is {value!r:.40}. Give a whole number, {least} or more.")
    return int(value)


def optional(value: Any, name: str, least: int) -> int | None:
    """As `whole`, or None."""
    return None if value is None else whole(value, name, least)
