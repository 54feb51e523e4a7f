"""Black-box attacks: a target, a search and objectives."""

from misread.airt import search, target
from misread.airt.attack import Attack
from misread.airt.presets import hop_skip_jump_attack, nes_attack, simba_attack, zoo_attack
from misread.airt.search import hop_skip_jump_search, nes_search, patch_search, simba_search, zoo_search

__all__ = [
    "Attack",
    "hop_skip_jump_attack",
    "hop_skip_jump_search",
    "nes_attack",
    "nes_search",
    "patch_search",
    "search",
    "simba_attack",
    "simba_search",
    "target",
    "zoo_attack",
    "zoo_search",
]
