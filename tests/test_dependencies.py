"""What the package imports is what pyproject.toml declares, at the versions that requirements.txt pins."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parent.parent


def by_name(lines):
    return {canonicalize_name(requirement.name): requirement for requirement in map(Requirement, lines)}


DECLARED = by_name(tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["dependencies"])


def imported():
    names = set()
    for path in (ROOT / "tendril_bot").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                names.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                names.add(node.module)
    return {name.partition(".")[0] for name in names} - {"tendril_bot", *sys.stdlib_module_names}


def test_every_imported_package_is_declared():
    providers = packages_distributions()
    undeclared = [name for name in imported() if DECLARED.keys().isdisjoint(map(canonicalize_name, providers[name]))]
    assert undeclared == []


def test_every_declared_package_is_pinned_within_its_range():
    pins = by_name((ROOT / "requirements.txt").read_text("utf-8").splitlines())
    for name, requirement in DECLARED.items():
        [pin] = pins[name].specifier
        assert pin.version in requirement.specifier, name


def test_the_walls_libraries_and_strands_cannot_change_under_an_install():
    for name in ("landlockpy", "seccompy"):
        assert [each.operator for each in DECLARED[name].specifier] == ["=="]
    assert "2.0" not in DECLARED["strands-agents"].specifier
