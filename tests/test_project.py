"""The project as a whole: its imports, its docs' examples, and its pins."""

import ast
import re
import tomllib
from collections import Counter
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

ROOT = Path(__file__).resolve().parents[1]
PACKAGES = ["pipelines", "export", "kgate"]  # Each may import those after it.
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
PYTHONS = list(SpecifierSet(PROJECT["requires-python"]).filter(f"3.{n}" for n in range(30)))


def imported_packages(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield (node.module or "").split(".")[0]


@pytest.mark.parametrize("package", PACKAGES)
def test_imports_run_one_way(package):
    forbidden = {"tests", "benchmarks", *PACKAGES[: PACKAGES.index(package)]}
    files = list((ROOT / package).rglob("*.py"))
    assert files
    assert not [path for path in files if forbidden & set(imported_packages(path))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_the_examples_of_a_page_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(examples(page)), str(page), "exec"), {"__name__": "example"})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_of_a_page_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8"))
    assert not [link for link in links if not (page.parent / link).exists()]


def test_the_readme_admits_the_pythons_that_the_package_does():
    assert f"Python {PYTHONS[0]} to {PYTHONS[-1]} " in (ROOT / "README.md").read_text("utf-8")


def test_on_each_python_each_dependency_has_one_pin_within_its_bounds():
    lines = (ROOT / "constraints.txt").read_text("utf-8").splitlines()
    pins = [Requirement(line) for line in lines if not line.startswith("#")]
    for python in PYTHONS:
        here = [p for p in pins if not p.marker or p.marker.evaluate({"python_version": python})]
        versions = {canonicalize_name(p.name): str(p.specifier).removeprefix("==") for p in here}
        assert len(versions) == len(here) == len({pin.name for pin in pins}), python
        for needed in map(Requirement, PROJECT["dependencies"]):
            assert needed.specifier.contains(versions[needed.name], prereleases=True), needed


def test_no_class_name_means_two_things():
    trees = [
        ast.parse(path.read_text("utf-8")) for p in PACKAGES for path in ROOT.glob(f"{p}/**/*.py")
    ]
    names = Counter(n.name for tree in trees for n in tree.body if isinstance(n, ast.ClassDef))
    assert names and not [name for name, count in names.items() if count > 1]
