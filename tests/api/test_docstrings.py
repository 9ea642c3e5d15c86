"""Every public name has a docstring that gives its parameters, its attributes and the errors that it raises itself."""

import ast
import textwrap

import griffe
import pytest

from tests.api.public import MODULES, ROOT


def load(package, folder):
    extensions = griffe.load_extensions(str(ROOT / "docs/griffe_extension.py"))
    return griffe.load(package, search_paths=[folder], extensions=extensions, docstring_parser="google")


@pytest.fixture(scope="module")
def modules():
    return load("stepgraph", ROOT).modules_collection


def real(thing):
    return thing.final_target if thing.is_alias else thing


def listed(thing, *sections):
    """The names in these sections of its docstring."""
    parsed = thing.docstring.parse("google", warnings=False) if thing.docstring else []
    items = [item for section in parsed if section.kind.value in sections for item in section.value]
    return {str(getattr(item, "name", None) or item.annotation).lstrip("*") for item in items}


def raised_by(function):
    if function.lineno is None or not function.source.strip():
        return set()
    (definition,) = ast.parse(textwrap.dedent(function.source)).body
    own = [part for part in definition.body if not isinstance(part, ast.FunctionDef | ast.AsyncFunctionDef)]
    raises = [node.exc for part in own for node in ast.walk(part) if isinstance(node, ast.Raise)]
    names = {ast.unparse(error.func) for error in raises if isinstance(error, ast.Call)}
    return {name for name in names if name.endswith("Error")} - {"NotImplementedError", "AssertionError"}


def function_gaps(function, documented_in):
    parameters = {parameter.name for parameter in function.parameters} - {"self", "cls"}
    described = set().union(*(listed(each, "parameters", "attributes") for each in documented_in))
    yield from (f"the parameter {name}" for name in sorted(parameters - described) if not name.startswith("_"))
    errors = set().union(*(listed(each, "raises") for each in documented_in))
    yield from (f"the error {name}" for name in sorted(raised_by(function) - errors))


def member_gaps(name, family):
    """A member may be documented by the class that has it, or by a base whose member it overrides."""
    versions = [real(kind.members[name]) for kind in family if name in kind.members]
    documented = [each for each in versions if each.docstring]
    if versions[0].is_function and documented:
        yield from (f"{gap} of {name}" for gap in function_gaps(documented[0], documented))
    elif not documented and not any(name in listed(kind, "attributes", "parameters") for kind in family):
        yield f"the member {name}"


def gaps(thing):
    if not thing.docstring:
        yield "a docstring"
    elif thing.is_function:
        yield from function_gaps(thing, [thing])
    elif thing.is_class:
        family = [thing, *thing.mro()]
        if "__init__" in thing.all_members:
            constructor = real(thing.all_members["__init__"])
            yield from function_gaps(constructor, [*family, constructor])
        for name in thing.all_members:
            if not name.startswith(("_", "test_")):
                yield from member_gaps(name, family)


@pytest.mark.parametrize("name", MODULES)
def test_every_public_name_is_documented(modules, name):
    module = modules[name]
    assert module.docstring and module.exports
    lacking = {export: list(gaps(real(module.members[export]))) for export in module.exports}
    assert {export: missing for export, missing in lacking.items() if missing} == {}


def test_the_reference_has_every_subpackage_that_exports_names(modules):
    subpackages = [each.path for each in modules["stepgraph"].members.values() if not each.is_alias and each.is_module]
    assert [path for path in subpackages if modules[path].exports and path not in MODULES] == ["stepgraph.cli"]


def test_the_reference_shows_methods_of_bases_that_are_not_public(modules):
    assert {"add_node", "insert_before"} <= real(modules["stepgraph.StateGraph"]).members.keys()
    assert {"run", "signal", "asignal"} <= real(modules["stepgraph.Runtime"]).members.keys()


def test_each_kind_of_gap_is_found(tmp_path):
    source = '''
        class Box:
            """A box."""

            def __init__(self, size):
                self.volume = size**3

            def put(self, thing):
                """Put a thing in."""
                raise ValueError("It is full.")

            def close(self): ...
    '''
    (tmp_path / "boxes.py").write_text(textwrap.dedent(source))
    assert list(gaps(load("boxes", tmp_path)["Box"])) == [
        "the parameter size",
        "the member volume",
        "the parameter thing of put",
        "the error ValueError of put",
        "the member close",
    ]
