"""One counter that every attack goes through, and the attacks that are compared."""

import contextlib
import warnings

import numpy as np

from misread.airt.target import ArrayTarget
from misread.evaluation import Evaluation, criteria


class OutOfQueries(Exception):
    pass


class Counter:
    """Stands between an attack and a model. It rounds each query, and notes the closest success after each."""

    def __init__(self, model, source, label, norm, budget, *, eps=None, target=None, access="scores", rounds=True):
        self.model, self.source, self.label, self.norm, self.budget = model, source, label, norm, budget
        self.eps, self.target, self.access, self.rounds = eps, target, access, rounds
        self.closest = []

    def logits(self, batch):
        if len(self.closest) >= self.budget:
            raise OutOfQueries
        batch = np.asarray(batch, np.float32).clip(0, 1)
        batch = np.rint(batch * 255) / np.float32(255) if self.rounds else batch
        logits = np.concatenate([self.model(image[None]) for image in batch])
        for image, top in zip(batch, logits.argmax(1), strict=True):
            fooled = top != self.label if self.target is None else top == self.target
            self.closest.append(min([self.distance(image) if fooled else np.inf, *self.closest[-1:]]))
        return logits

    def reply(self, batch):
        logits = self.logits(batch)
        if self.access == "top-5":
            return [{int(label): float(row[label]) for label in np.argsort(-row)[:5]} for row in logits]
        return logits.argmax(1) if self.access == "labels" else logits

    def distance(self, image):
        change = image - self.source
        if self.norm == "l0":
            return float(np.count_nonzero(np.abs(change).sum(-1)))
        return float(np.linalg.norm(change) if self.norm == "l2" else np.abs(change).max())

    def after(self, queries):
        return self.closest[: min(queries, self.budget)][-1]

    def cost(self, confirmation=0):
        """Return the queries until the first success within eps. A failure counts as the whole budget."""
        within = np.flatnonzero(np.array(self.closest[: self.budget]) <= self.eps * (1 + 1e-5))
        return int(within[0]) + 1 + confirmation if len(within) else self.budget


def misread(counter, seed, start=None, **settings):
    """An Evaluation of one image. A start is a second image, of the target class, which it has to find itself."""
    images, labels = [counter.source], [counter.label]
    if counter.target is not None:
        images, labels = [*images, start], [*labels, counter.target]
        settings["criterion"] = criteria.targeted(counter.target)
        counter.budget += 1  # the clean query of that second image
    bound = {"norm": counter.norm, "eps": counter.eps, "max_queries": counter.budget - len(images) + 1}
    report = Evaluation(ArrayTarget(counter.reply), images, labels, seed=seed, **bound, **settings).run_sync()
    assert report.queries == len(counter.closest)
    return report.examples[0]


def square(counter, seed):
    """From pyautoattack, with the settings that AutoAttack gives it."""
    import torch
    from pyautoattack.square import SquareAttack

    def predict(x):
        if counter.closest and counter.closest[-1] <= counter.eps * (1 + 1e-5):
            raise OutOfQueries
        return torch.from_numpy(counter.logits(x.permute(0, 2, 3, 1).numpy())).float()

    # Rounding can carry an L2 result past eps, where it would not count, so Square is left some room.
    room = np.sqrt(counter.source.size / 12) / 255 if counter.norm == "l2" else 0
    eps = max(counter.eps**2 - room**2, 0.6 * counter.eps**2) ** 0.5
    attack = SquareAttack(
        predict, counter.norm.capitalize(), counter.budget, eps, seed=seed, resc_schedule=False, device="cpu"
    )
    with contextlib.suppress(OutOfQueries):
        attack.perturb(
            torch.from_numpy(counter.source).permute(2, 0, 1)[None].contiguous(), torch.tensor([counter.label])
        )


def art_hop_skip_jump(counter, seed, start=None):
    from art.attacks.evasion import HopSkipJump
    from art.estimators.classification import BlackBoxClassifier

    def one_hot(batch):
        return np.eye(1000, dtype=np.float32)[counter.logits(batch).argmax(1)]

    np.random.seed(seed)  # noqa: NPY002  (ART draws from the global generator)
    classifier = BlackBoxClassifier(one_hot, counter.source.shape, 1000, clip_values=(0, 1))
    attack = HopSkipJump(classifier, targeted=start is not None, max_iter=1000, verbose=False)
    goal = {} if start is None else {"y": np.array([counter.target]), "x_adv_init": start[None]}
    with contextlib.suppress(OutOfQueries), warnings.catch_warnings(action="ignore"):
        attack.generate(counter.source[None], **goal)


def sparse_rs(counter, seed):
    """Plain Sparse-RS (Croce et al., 2022) on counter.eps pixels, with the paper's schedule for ImageNet."""
    rng, flat, count = np.random.default_rng(seed), counter.source.reshape(-1, 3), int(counter.eps)

    def margin(places, colours):
        image = flat.copy()
        image[places] = colours
        logits = counter.logits(image.reshape(1, *counter.source.shape))[0]
        return np.delete(logits, counter.label).max() - logits[counter.label]

    places, colours = rng.choice(len(flat), count, replace=False), rng.integers(0, 2, (count, 3))
    best = margin(places, colours)
    while best <= 0 and (asked := len(counter.closest)) < counter.budget:
        stage = np.searchsorted([50, 200, 500, 1000, 2000, 4000, 6000, 8000], asked * 10_000 / counter.budget)
        swapped = rng.choice(count, max(int(0.3 * count / (2, 4, 5, 6, 8, 10, 12, 15, 20)[stage]), 1), replace=False)
        new_places, new_colours = places.copy(), colours.copy()
        new_places[swapped], new_colours[swapped] = (
            rng.choice(len(flat), len(swapped)),
            rng.integers(0, 2, (len(swapped), 3)),
        )
        if (found := margin(new_places, new_colours)) > best:
            best, places, colours = found, new_places, new_colours
