"""What `import textknn` gives is complete, and one name means one thing."""

import ast
import importlib
import inspect
import re
import subprocess
import sys
import tomllib
from collections import Counter
from typing import Annotated, get_origin

import pytest
from helpers import ROOT

import textknn
from textknn.cluster import ShardedIndex

CLASSES = [
    (node.name, ".".join(path.relative_to(ROOT).with_suffix("").parts))
    for path in (ROOT / "textknn").rglob("*.py")
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
    if isinstance(node, ast.ClassDef)
]
MADE_BY_USERS = ("Index", "Session")  # The library calls the other classes' constructors.


def test_no_class_name_is_used_twice():
    uses = Counter(name for name, _ in CLASSES)
    assert len(uses) > 100
    assert [each for each in CLASSES if uses[each[0]] > 1] == []


def annotations(public):
    """Those of a function, or of a class's public fields, properties and methods."""
    if not inspect.isclass(public):
        yield from getattr(public, "__annotations__", {}).values()
        return
    yield from getattr(public, "__orig_bases__", ())[1:]
    for base in public.__mro__:
        if base.__module__.startswith("textknn"):
            fields = inspect.get_annotations(base).items()
            kinds = (kind for name, kind in fields if not name.startswith("_"))
            yield from (k.__origin__ if get_origin(k) is Annotated else k for k in kinds)
            for name, member in vars(base).items():
                if name[0] != "_" or (name == "__init__" and public.__name__ in MADE_BY_USERS):
                    function = getattr(member, "fget", getattr(member, "__func__", member))
                    yield from annotations(function) if inspect.isfunction(function) else ()


def test_every_type_in_a_public_signature_is_exported():
    homes = dict(CLASSES)
    words = (
        word
        for name in textknn.__all__
        for annotation in annotations(getattr(textknn, name))
        for word in re.findall(r"(?<![~\w])\w+", str(annotation))  # A type variable has a ~.
    )
    mentioned = homes.keys() & words
    assert {"Evaluation", "QueryOptions", "Reader", "LabelScore", "Pick"} <= mentioned
    assert sorted(mentioned - set(textknn.__all__)) == []
    for name in mentioned:
        assert getattr(textknn, name) is getattr(importlib.import_module(homes[name]), name)


def test_the_version_is_the_projects():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    assert project["tool"]["setuptools"]["dynamic"]["version"] == {"attr": "textknn.__version__"}
    code = "from textknn.cli import main; main(['--version'])"
    shown = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert shown.split()[-1] == textknn.__version__


def test_importing_does_not_wait_for_numba():
    code = "import sys, textknn; textknn.read, textknn.Document; print('numba' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


@pytest.mark.parametrize("kind", [textknn.Index, ShardedIndex])
def test_the_manual_describes_every_attribute_of_an_index(tmp_path, kind):
    manual = (ROOT / "docs/library.md").read_text()
    with kind(tmp_path / "index") as index:
        public = [name for name in dir(index) if not name.startswith("_")]
    assert "classify" in public
    assert [name for name in public if not re.search(rf"`{name}[(`]", manual)] == []
