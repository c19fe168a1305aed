"""pyproject.toml lists what the package imports, and ships the files that it reads."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

from helpers import ROOT

import textknn

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
# Each of these comes with a dependency that pins it, or with the caller's own data frame.
BROUGHT_BY_OTHERS = {"distributed", "llvmlite", "pandas", "polars", "typing_extensions"}


def normalized(requirement):
    return re.match(r"[\w-]+", requirement)[0].lower().replace("_", "-")


def imported_modules():
    for path in (ROOT / "textknn").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module.partition(".")[0]


def test_the_dependencies_are_what_the_source_imports():
    extras = PROJECT["optional-dependencies"]
    for_users = [extras[name] for name in extras.keys() - {"all", "test", "lint", "ci", "bench"}]
    declared = {
        normalized(name) for group in (PROJECT["dependencies"], *for_users) for name in group
    }
    modules = {*imported_modules()} - {"textknn", *sys.stdlib_module_names, *BROUGHT_BY_OTHERS}
    distributions = packages_distributions()
    imported = {normalized(distributions.get(module, [module])[0]) for module in modules}
    assert imported == declared - {"cryptography"}  # Dask imports that one, for its TLS key.


def test_every_file_of_the_package_is_installed():
    """This says most when textknn was installed from a wheel, as in `.ci/quick-tests newest`."""

    def files(package):
        found = (path for path in package.rglob("*.*") if "__pycache__" not in path.parts)
        return {path.relative_to(package) for path in found}

    assert files(Path(textknn.__file__).parent) == files(ROOT / "textknn")
