"""A message names an option as its reader's keyword in Python, and as its command's flag in the shell."""

import ast
import inspect
import re
from pathlib import Path

import pytest
import typer

import jaxneuro
from jaxneuro import _files, hardware, io, quadratic
from jaxneuro.cli import _shell, app

PACKAGE = Path(jaxneuro.__file__).parent
COMMANDS = {
    "read_tsp": ["tsp"],
    "read_graph": ["maxcut"],
    "read_qubo": ["qubo"],
    "read_patterns": ["fit", "cluster"],
    "read_patterns_for": ["predict"],
    "to_spice": ["spice"],
    "read_subcircuits": ["spice"],
}
TABLES = ["read_tsp", "read_graph", "read_patterns", "read_patterns_for"]
READERS = {
    **dict.fromkeys(["_files", "_table"], TABLES),
    **dict.fromkeys(["_columns", "_distances", "_tsp", "_tsplib"], ("read_tsp",)),
    "_graph": ["read_graph"],
    "_patterns": ["read_patterns"],
    "_square": ["read_tsp", "read_graph"],
    "_quadratic": ["read_qubo"],
    **dict.fromkeys(["_stages", "_amplifiers"], ("to_spice",)),
    "_cards": ["read_subcircuits"],
}
"""The readers whose messages each module makes."""


def nodes_outside_the_commands():
    for path in PACKAGE.rglob("*.py"):
        source = path.read_text("utf-8")
        if "cli" not in path.relative_to(PACKAGE).parts and re.search(
            r"option\(|check_choice|--[a-z]", source
        ):
            yield from ((path.stem, node) for node in ast.walk(ast.parse(source)))


@pytest.fixture(scope="module")
def nodes():
    return list(nodes_outside_the_commands())


@pytest.fixture(scope="module")
def flags():
    commands = typer.main.get_command(app).commands
    return {
        name: {flag for option in command.params for flag in option.opts + option.secondary_opts}
        for name, command in commands.items()
    }


def test_every_option_in_a_message_is_a_keyword_of_its_reader_and_a_flag_of_its_command(nodes, flags):
    calls = [
        (module, *(part.value for part in node.args if isinstance(part, ast.Constant)))
        for module, node in nodes
        if isinstance(node, ast.Call)
        and ast.unparse(node.func).removeprefix("_files.") in ("option", "check_choice")
        and isinstance(node.args[0], ast.Constant)
    ]
    assert len(calls) > 50
    for module, keyword, *values in calls:
        for reader in READERS.get((module, keyword), READERS[module]):
            function = getattr(io if hasattr(io, reader) else hardware, reader)
            assert keyword in inspect.signature(function).parameters, (module, keyword)
            for command in COMMANDS[reader]:
                if (command, keyword) != ("cluster", "classify"):  # it has no target to ask about
                    assert _shell.as_flag(keyword, tuple(values))[0].strip() in flags[command]


def test_no_module_outside_the_commands_holds_a_flag(nodes, flags):
    ours = set().union(*flags.values())
    texts = [(module, node.value) for module, node in nodes if isinstance(node, ast.Constant)]
    assert not [(module, text) for module, text in texts if ours & {*re.findall(r"--[a-z-]+", str(text))}]


@pytest.mark.parametrize(
    ("arguments", "keyword", "flag"),
    [
        (("no_road", -1), "no_road=-1", "--no-road -1"),
        (("no_road", _files.Cell("#N/A")), "no_road='#N/A'", "--no-road '#N/A'"),
        (("header", False), "header=False", "--no-header"),
        (("classify", False), "classify=False", "--task regression"),
        (("source",), "`source`", "--from"),
        (("kind", "xy", "matrix"), "kind='xy' or 'matrix'", "--kind xy or matrix"),
    ],
)
def test_the_two_spellings(arguments, keyword, flag):
    with _files.spelling_options(_shell.as_flag):
        assert _files.option(*arguments) == flag
    assert _files.option(*arguments) == keyword


@pytest.mark.parametrize("cell", ["--kind xy", "no_road=-1", "`skip`", "{x}"])
def test_a_cell_that_looks_like_an_option_stays_as_it_is(cli, tmp_path, cell):
    (path := tmp_path / "a.csv").write_text(f"x,y\n{cell},m\n1,2\n3,4\n5,1")
    with pytest.raises(io.FileError) as caught:
        io.read_tsp(path)
    message = f"{cell!r} is not a number; if this line is no data, such as units or a note, add "
    assert str(caught.value).endswith(f"{message}skip='2'")
    assert cli("tsp", path).stderr.endswith(f"{message}--skip 2\n")


def test_a_reader_advises_no_option_that_it_lacks(tmp_path):
    (path := tmp_path / "a.csv").write_text("node,side\na,1\nb,0\nthe end,\n")
    with pytest.raises(io.FileError, match=r"the cell is empty$"):
        io.read_state(path, quadratic.MaxCut.from_edges([[0, 1]], labels="ab"))
    path.write_text("2 2\n1 1 1\n1 2 3\nthe end\n")
    with pytest.raises(io.FileError, match="add skip='4'"):
        io.read_qubo(path, format="triples")
