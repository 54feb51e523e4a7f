"""The engine that drives every search: budget, dispatch, journal, stop conditions and results."""

from misread.optimization import stop
from misread.optimization.events import Event, Finished, Progress, Started
from misread.optimization.result import AttackResult, Trial
from misread.optimization.search import Context, Replies, Search, Steps
from misread.optimization.storage import load_result
from misread.optimization.target import Manners, Target

__all__ = [
    "AttackResult",
    "Context",
    "Event",
    "Finished",
    "Manners",
    "Progress",
    "Replies",
    "Search",
    "Started",
    "Steps",
    "Target",
    "Trial",
    "load_result",
    "stop",
]
