"""The largest problems. Readers refuse one past these from its header, before they read the rest."""

MAX_CITIES = 200_000
"""Given by coordinates."""
MAX_MATRIX_CITIES = 5_000
"""Given by a matrix of distances."""
MAX_VARIABLES = 10_000_000
MAX_FACILITIES = 1000


def check_cities(cities: int, *, matrix: bool) -> None:
    limit, form = (MAX_MATRIX_CITIES, "a matrix of distances") if matrix else (MAX_CITIES, "coordinates")
    if cities < 1:
        raise ValueError(f"a problem needs at least one city, got {cities}")
    if cities > limit:
        raise ValueError(f"{cities:,} cities is past the limit of {limit:,} for {form}")


def check_variables(size: int) -> None:
    if not 1 <= size <= MAX_VARIABLES:
        raise ValueError(f"a problem has from 1 to {MAX_VARIABLES:,} variables, got {size:,}")


def check_facilities(size: int) -> None:
    if not 1 <= size <= MAX_FACILITIES:
        raise ValueError(f"an assignment has from 1 to {MAX_FACILITIES:,} facilities, got {size:,}")
