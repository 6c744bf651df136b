"""Finding the few rules of a thousand that can match a call."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from lite_agent.strategies.policies.conditions import lookup, rounded
from lite_agent.strategies.policies.parts import Splitter
from lite_agent.strategies.policies.rule import Rule


class ByPrefix:
    """Rules, by the literal text that what they match must start with."""

    def __init__(self) -> None:
        self.rules: list[Rule] = []
        self._tables: dict[int, dict[str, list[Rule]]] = {}

    def add(self, prefix: str, rule: Rule) -> None:
        """File a rule."""
        self.rules.append(rule)
        self._tables.setdefault(len(prefix), {}).setdefault(prefix, []).append(rule)

    def candidates(self, keys: Sequence[str] | None) -> Iterable[Rule]:
        """The rules whose prefix begins one of the keys; with None, all."""
        if keys is None:
            return self.rules
        tables = self._tables.items()
        return dict.fromkeys(
            rule for key in keys for size, table in tables for rule in table.get(key[:size], ())
        )


class ToolRules:
    """The rules for one tool."""

    def __init__(self, rules: Iterable[Rule]) -> None:
        self.by_splitter: dict[Splitter, ByPrefix] = {}
        self._by_path: dict[tuple[str, ...], ByPrefix] = {}
        self._by_number: dict[tuple[str, ...], list[tuple[float, float, Rule]]] = {}
        self._others: list[Rule] = []
        for rule in rules:
            keyed = next((it for it in rule._conditions if it.prefix), None)
            bounded = next(((it.path, it.bounds) for it in rule._conditions if it.bounds), None)
            if pattern := rule._pattern:
                self.by_splitter.setdefault(pattern.splitter, ByPrefix()).add(pattern.prefix, rule)
            elif keyed:
                self._by_path.setdefault(keyed.path, ByPrefix()).add(keyed.prefix, rule)
            elif bounded:
                path, (low, high) = bounded
                self._by_number.setdefault(path, []).append((low, high, rule))
            else:
                self._others.append(rule)

    def for_whole_call(self, arguments: Mapping[str, Any]) -> list[Rule]:
        """The rules that do not go part by part, and may match these arguments."""
        found = list(self._others)
        for path, index in self._by_path.items():
            if (value := lookup(arguments, path)) is not None:
                found += index.candidates([value] if isinstance(value, str) else None)
        for path, ranges in self._by_number.items():
            if (value := lookup(arguments, path)) is not None:
                number = rounded(value)
                found += [it for low, high, it in ranges if number is None or low <= number <= high]
        return found
