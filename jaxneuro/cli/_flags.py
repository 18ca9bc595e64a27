"""The commands' flags for the keywords that the readers' messages name."""

_RENAMED = {"source": "from", "target": "to", "classify": "task"}


def as_flag(keyword: str, values: tuple[object, ...]) -> tuple[str, list[str]]:
    """Spell `no_road=-1` as `--no-road -1`, and `header=False` as `--no-header`."""
    name = _RENAMED.get(keyword, keyword).replace("_", "-")
    if keyword == "classify":
        values = tuple("classification" if value else "regression" for value in values)
    elif values and isinstance(values[0], bool):
        return f"--{name}" if values[0] else f"--no-{name}", []
    return f"--{name} " if values else f"--{name}", list(map(str, values))
