"""LKH through elkai, on one core. It imports no JAX, so that its processes start at once."""

import time
from typing import NamedTuple

import numpy as np

FORBIDDEN = 10**6  # the most that LKH's whole numbers leave room for


class Run(NamedTuple):
    tour: np.ndarray
    seconds: float
    """Of the CPU, from the problem's text to the tour."""


def matrix_text(distances: np.ndarray) -> str:
    """In TSPLIB's format. elkai's LKH reads listed distances only as a full matrix."""
    kind = "TSP" if np.array_equal(distances, distances.T) else "ATSP"
    head = [f"TYPE : {kind}", f"DIMENSION : {len(distances)}", "EDGE_WEIGHT_TYPE : EXPLICIT"]
    head += ["EDGE_WEIGHT_FORMAT : FULL_MATRIX", "EDGE_WEIGHT_SECTION"]
    rows = np.where(np.eye(len(distances)), 0, np.minimum(distances, FORBIDDEN)).astype(int).tolist()
    return "\n".join([*head, *(" ".join(map(str, row)) for row in rows), ""])


def points_text(points: np.ndarray) -> str:
    head = ["TYPE : TSP", f"DIMENSION : {len(points)}", "EDGE_WEIGHT_TYPE : EUC_2D", "NODE_COORD_SECTION"]
    return "\n".join([*head, *(f"{k} {x:.0f} {y:.0f}" for k, (x, y) in enumerate(points, 1)), ""])


def solve(text: str, seed: int = 0, **options: object) -> Run:
    """One run, with the defaults but for these options of LKH's manual."""
    from elkai import _elkai

    options = {"problem_file": ":stdin:", "runs": 1, "seed": seed + 1} | options
    parameters = "".join(f"{name.upper()} = {value}\n" for name, value in options.items())
    began = time.process_time()
    tour = _elkai.solve_problem(parameters, text)
    return Run(np.array(tour) - 1, time.process_time() - began)


def length(distances: np.ndarray, **options: object) -> tuple[float, float]:
    """The length of one run's tour of a matrix of whole numbers, and its seconds."""
    tour, seconds = solve(matrix_text(distances), **options)
    return distances[tour, np.roll(tour, -1)].sum(dtype=float), seconds


def in_trials(trials: int) -> dict[str, object]:
    """The options for so many trials on points in the plane, with those that the manual gives for speed."""
    return {"max_trials": trials, "candidate_set_type": "DELAUNAY", "initial_period": 100}


def in_seconds(seconds: float, cities: int, optimum: int) -> dict[str, object]:
    """The options for runs that recombine their tours, until the time is up or one has the `optimum`."""
    options = {"runs": 100_000, "time_limit": seconds, "total_time_limit": seconds, "optimum": optimum}
    options |= {"stop_at_optimum": "YES", "population_size": 1}  # or the first would end only one run
    return options | ({"candidate_set_type": "POPMUSIC", "initial_period": 100} if cities > 1002 else {})
