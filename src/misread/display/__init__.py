"""Views of a run for the terminal, the notebook and the pipe, and pictures of its results."""

from misread.display.pictures import before_and_after, captioned, magnified_difference
from misread.display.views import attack_view, live_view

__all__ = ["attack_view", "before_and_after", "captioned", "live_view", "magnified_difference"]
