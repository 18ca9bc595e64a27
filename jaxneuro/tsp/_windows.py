"""Windows: a few cut edges of a tour, posed as a small salesman problem over the stretches between them.

A batch of windows is an array `ends`, in which cut c of window w removes the edge from stop `ends[w, 2c]`
to stop `ends[w, 2c + 1]`. Cuts stand in the order of the tour, and stretch c is the one that ends at cut c.
"""

import numpy as np

from jaxneuro.tsp._roads import Roads


def _entries_and_exits(cuts: int, directed: bool) -> tuple[np.ndarray, np.ndarray]:
    """The ends by which each neuron's stretch is entered and left: forwards, then backwards if allowed."""
    heads, tails = (2 * np.arange(cuts) - 1) % (2 * cuts), 2 * np.arange(cuts)
    return (heads, tails) if directed else (np.append(heads, tails), np.append(tails, heads))


def costs(roads: Roads, ends: np.ndarray) -> np.ndarray:
    """The cost from each stretch to each other one, scaled for single precision."""
    entries, exits = _entries_and_exits(ends.shape[1] // 2, roads.directed)
    exact = roads.cost(ends[:, exits, None], ends[:, None, entries])
    # A road dearer than all the cut edges together is useless, and its true cost would drown the others.
    floor = np.minimum(exact.min(axis=(1, 2), keepdims=True), 0)
    cut = roads.cost(ends[:, 0::2, None], ends[:, 1::2, None]) - floor
    exact = np.minimum(exact, floor + 2 * cut.sum(axis=1, keepdims=True))
    if roads.penalty < np.inf:
        exact[exact >= roads.penalty] = np.inf
    return (exact / roads.unit).astype(np.float32)


def _face_old_neighbours(answers: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Turn one-stop stretches, whose direction means nothing, so that kept edges read as kept."""
    cuts = answers.shape[1]
    stretch = answers % cuts
    single = np.take_along_axis(np.roll(ends[:, 1::2], 1, axis=1) == ends[:, 0::2], stretch, axis=1)
    onward = (np.roll(stretch, -1, axis=1) - stretch) % cuts
    backwards = (onward == cuts - 1) | np.roll(onward == cuts - 1, 1, axis=1)
    return np.where(single, stretch + cuts * backwards, answers)


def reconnections(roads: Roads, ends: np.ndarray, answers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each end's new partner, and the change in length: infinite for no tour, or for the same tour."""
    count, cuts = answers.shape
    entries, exits = _entries_and_exits(cuts, roads.directed)
    rows = np.arange(count)[:, None]
    if not roads.directed:
        answers = _face_old_neighbours(answers, ends)
    leaving, entering = exits[answers], entries[np.roll(answers, -1, axis=1)]
    mates = np.zeros_like(ends)
    mates[rows, leaving], mates[rows, entering] = entering, leaving
    new, old = (ends[rows, leaving], ends[rows, entering]), (ends[:, 0::2], ends[:, 1::2])

    def edge_set(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        a, b = (a, b) if roads.directed else (np.minimum(a, b), np.maximum(a, b))
        return np.sort(a * roads.size + b, axis=1)

    complete = (np.sort(answers % cuts, axis=1) == np.arange(cuts)).all(axis=1)
    different = (edge_set(*new) != edge_set(*old)).any(axis=1)
    change = roads.cost(*new).sum(axis=1) - roads.cost(*old).sum(axis=1)
    return mates, np.where(complete & different, change, np.inf)
