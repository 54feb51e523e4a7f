"""From a data set to a report: how easily is this model fooled, and on what?"""

from misread.evaluation import criteria
from misread.evaluation.comparison import Comparison
from misread.evaluation.evaluation import Evaluation
from misread.evaluation.example import Example
from misread.evaluation.report import Report
from misread.evaluation.viewing import Survival, plot_survival, survival

__all__ = ["Comparison", "Evaluation", "Example", "Report", "Survival", "criteria", "plot_survival", "survival"]
