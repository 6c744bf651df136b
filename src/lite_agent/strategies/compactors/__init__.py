"""Ways to make a history smaller, and what they share."""

from lite_agent.strategies.compactors.fit import FitBudget
from lite_agent.strategies.compactors.job import CompactionJob
from lite_agent.strategies.compactors.results import BlankOldResults, SpillLargeResults
from lite_agent.strategies.compactors.spills import SpillStore
from lite_agent.strategies.compactors.summary import Summarise
from lite_agent.strategies.compactors.tokens import estimate_tokens
from lite_agent.strategies.compactors.turns import DropMiddleTurns

__all__ = [
    "BlankOldResults",
    "CompactionJob",
    "DropMiddleTurns",
    "FitBudget",
    "SpillLargeResults",
    "SpillStore",
    "Summarise",
    "estimate_tokens",
]
