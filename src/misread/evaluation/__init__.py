"""From a data set to a report: how easily is this model fooled, and on what?"""

from misread.evaluation import criteria
from misread.evaluation.comparison import Comparison
from misread.evaluation.evaluation import Evaluation
from misread.evaluation.example import Example
from misread.evaluation.report import Report

__all__ = ["Comparison", "Evaluation", "Example", "Report", "criteria"]
