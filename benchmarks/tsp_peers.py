"""Other salesman solvers, each as `solver(distances, seconds) -> tour` on one core."""

import random
import time
from collections.abc import Callable

import numpy as np

FORBIDDEN = 10**6  # the most that LKH's whole numbers leave room for


def python_tsp(distances: np.ndarray, seconds: float) -> list[int]:
    """Simulated annealing with the package's defaults; it stops by itself once it has frozen."""
    from python_tsp.heuristics import solve_tsp_simulated_annealing

    random.seed(0)
    np.random.seed(0)
    return solve_tsp_simulated_annealing(distances, max_processing_time=seconds)[0]


def or_tools(distances: np.ndarray, seconds: float, found: Callable[[int], None] | None = None) -> list[int]:
    """Guided local search from the cheapest-arc tour, with the matrix in C++. `found` gets each length."""
    from ortools.constraint_solver import pywrapcp, routing_enums_pb2

    manager = pywrapcp.RoutingIndexManager(len(distances), 1, 0)
    model = pywrapcp.RoutingModel(manager)
    model.SetArcCostEvaluatorOfAllVehicles(model.RegisterTransitMatrix(distances.astype(int).tolist()))
    options = pywrapcp.DefaultRoutingSearchParameters()
    options.first_solution_strategy = routing_enums_pb2.FirstSolutionStrategy.PATH_CHEAPEST_ARC
    options.local_search_metaheuristic = routing_enums_pb2.LocalSearchMetaheuristic.GUIDED_LOCAL_SEARCH
    options.time_limit.FromMilliseconds(round(1000 * seconds))
    if found is not None:
        model.AddAtSolutionCallback(lambda: found(model.CostVar().Value()))
    solution = model.SolveWithParameters(options)
    tour, index = [], model.Start(0)
    while not model.IsEnd(index):
        tour.append(manager.IndexToNode(index))
        index = solution.Value(model.NextVar(index))
    return tour


def lkh(distances: np.ndarray, seconds: float) -> list[int]:
    """One run of LKH through elkai, which has no time limit; on small instances it needs far less."""
    import elkai

    return elkai.DistanceMatrix(np.minimum(distances, FORBIDDEN).astype(int).tolist()).solve_tsp(runs=1)[:-1]


def lkh_on_points(points: np.ndarray, trials: int) -> list[int]:
    """So many trials of LKH on whole-number coordinates, with the options that its manual gives for speed."""
    from elkai import _elkai

    options = ["PROBLEM_FILE = :stdin:", "RUNS = 1", f"MAX_TRIALS = {trials}"]
    if len(points) > 500:
        options += ["CANDIDATE_SET_TYPE = DELAUNAY", "INITIAL_PERIOD = 100"]
    head = ["TYPE : TSP", f"DIMENSION : {len(points)}", "EDGE_WEIGHT_TYPE : EUC_2D", "NODE_COORD_SECTION"]
    rows = [f"{number} {x:.0f} {y:.0f}" for number, (x, y) in enumerate(points, 1)]
    return [
        city - 1 for city in _elkai.solve_problem("\n".join(options) + "\n", "\n".join(head + rows) + "\n")
    ]


def lkh_for(problem: str, cities: int, seconds: float, optimum: int, seed: int) -> tuple[list[int], float]:
    """LKH's best tour of a TSPLIB file's text in about so many seconds, and the CPU seconds that it took.

    Its runs recombine their tours, and end once one has the `optimum`. Large maps get the quicker candidates
    that its manual advises.
    """
    from elkai import _elkai

    options = ["PROBLEM_FILE = :stdin:", f"SEED = {seed + 1}", "RUNS = 100000"]
    options += [f"TIME_LIMIT = {seconds}", f"TOTAL_TIME_LIMIT = {seconds}", f"OPTIMUM = {optimum}"]
    options += ["STOP_AT_OPTIMUM = YES", "POPULATION_SIZE = 1"]  # or the first would end only one run
    if cities > 1002:
        options += ["CANDIDATE_SET_TYPE = POPMUSIC", "INITIAL_PERIOD = 100"]
    began = time.process_time()
    tour = _elkai.solve_problem("\n".join(options) + "\n", problem)
    return [city - 1 for city in tour], time.process_time() - began
