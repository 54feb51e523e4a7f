"""The searches, and the steps from which to build your own."""

from misread.airt.search.hop_skip_jump import hop_skip_jump_search
from misread.airt.search.nes import nes_search
from misread.airt.search.patch import patch_search
from misread.airt.search.simba import simba_search
from misread.airt.search.steps import bisect, widen
from misread.airt.search.zoo import zoo_search

__all__ = ["bisect", "hop_skip_jump_search", "nes_search", "patch_search", "simba_search", "widen", "zoo_search"]
