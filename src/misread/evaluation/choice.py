"""Which search suits what the target returns."""

from misread.airt import search
from misread.norms import Norm
from misread.optimization import Search


def choose_search(norm: Norm, has_scores: bool) -> Search:
    return search.simba_search(basis="dct") if has_scores else search.hop_skip_jump_search()
