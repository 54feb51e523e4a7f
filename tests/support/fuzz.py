"""Strategies that damage what is valid, since input that is wholly random seldom gets past the first check."""

import copy

from hypothesis import strategies as st

ODD_VALUES = st.sampled_from(
    [None, True, 0, -1, 1, 99, 0.5, -0.0, 1e308, 10**400, "", "x", "../x", "7", "\x1b", [], {}]
)
JSON = st.recursive(
    ODD_VALUES | st.floats() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["label", "score", "a"]), inner),
    max_leaves=6,
)


def places(value):
    """Yield (container, key) for every value within."""
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


@st.composite
def altered(draw, valid):
    """The JSON with one or two of its values, at any depth, replaced or removed."""
    root = [copy.deepcopy(valid)]
    for _ in range(draw(st.integers(1, 2))):
        every = list(places(root))
        container, key = every[draw(st.integers(0, len(every) - 1))]
        if container is root or draw(st.integers(0, 3)):
            container[key] = copy.deepcopy(draw(ODD_VALUES | JSON))
        else:
            del container[key]
    return root[0]


@st.composite
def corrupted(draw, valid):
    """The bytes cut short, or with a few changed. Zeros are mostly padding, and are left alone."""
    rng, content = draw(st.randoms(use_true_random=True)), bytearray(valid)
    for place in rng.choices([place for place, byte in enumerate(valid) if byte], k=rng.randint(1, 3)):
        content[place] ^= 1 << rng.randrange(8)
    return bytes(content if rng.random() < 0.9 else content[: rng.randrange(len(content))])
