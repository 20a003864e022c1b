import ast
import subprocess
import sys
from pathlib import Path

import pytest

import pairsift


def modules_after(code):
    command = [sys.executable, "-P", "-c", f"import sys; {code}; print(*sys.modules)"]
    return set(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split())


def test_importing_the_package_imports_no_library():
    added = modules_after("import pairsift") - modules_after("pass")
    assert {name for name in added if name.partition(".")[0] not in sys.stdlib_module_names} == {"pairsift"}


def test_no_name_needs_torch_or_the_command_line_until_a_pair_is_scored():
    assert not {"torch", "typer", "pairsift.cli"} & modules_after("from pairsift import *; Sifter().policy")


def test_a_type_checker_sees_the_same_names_as_a_program():
    imports = [
        node for node in ast.walk(ast.parse(Path(pairsift.__file__).read_text())) if type(node) is ast.ImportFrom
    ]
    typed = {alias.name: node.module for node in imports if "pairsift" in node.module for alias in node.names}
    assert typed == {name: getattr(pairsift, name).__module__ for name in pairsift.__all__}
    assert set(typed) <= set(dir(pairsift))
    with pytest.raises(AttributeError):
        _ = pairsift.Siftr
