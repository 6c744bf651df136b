"""`@frozen`: a frozen, slotted dataclass that is quick to define.

`dataclass` compiles six methods for each class, which for all the kernel's is most of its import.
These classes share three of them. The few that are compared on every turn use `dataclass` itself.
"""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from typing import Any, TypeVar

from typing_extensions import dataclass_transform

T = TypeVar("T")


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen(kind: type[T]) -> type[T]:
    """As `@dataclass(frozen=True, slots=True)`, with a slower `==`."""
    return _define(kind, kw_only=False)


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=(field,))
def frozen_by_keyword(kind: type[T]) -> type[T]:
    """As `frozen`, with `kw_only=True`."""
    return _define(kind, kw_only=True)


def _define(kind: type[T], *, kw_only: bool) -> type[T]:
    made: Any = dataclass(frozen=True, slots=True, repr=False, eq=False, kw_only=kw_only)(kind)
    made.__repr__, made.__eq__, made.__hash__ = _repr, _eq, _hash
    return made  # type: ignore[no-any-return]


def _values(self: Any) -> tuple[object, ...]:
    return tuple(
        [getattr(self, name) for name, it in self.__dataclass_fields__.items() if it.compare]
    )


def _repr(self: Any) -> str:
    shown = (f"{it.name}={getattr(self, it.name)!r}" for it in fields(self) if it.repr)
    return f"{type(self).__qualname__}({', '.join(shown)})"


def _eq(self: object, other: object) -> Any:
    return _values(self) == _values(other) if type(other) is type(self) else NotImplemented


def _hash(self: object) -> int:
    return hash(_values(self))
