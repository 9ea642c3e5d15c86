"""The arguments of a tool whose parameters are declared by its function's signature."""

import inspect
from collections.abc import Mapping
from math import isfinite

from stepgraph.data.copying import freeze
from stepgraph.data.frozen import FrozenDict
from stepgraph.data.kinds import Value
from stepgraph.errors import ArgumentError, ToolError
from stepgraph.tools.docstrings import read_docstring
from stepgraph.tools.faults import invalid, unknown
from stepgraph.tools.functions import Function, innermost
from stepgraph.tools.parameters import Parameter
from stepgraph.tools.values import ABSENT, storable


def _declared(function: Function) -> list[inspect.Parameter]:
    """The named parameters. Raises ToolError for a function that cannot be a tool."""
    declared = function.parameters
    if declared is None:
        problem = "Python cannot read its signature. Wrap it in a function of your own"
    elif inspect.isgeneratorfunction(innermost(function.fn)) or inspect.isasyncgenfunction(function.source):
        problem = "it is a generator. Return the whole result, and report progress with ctx.emit"
    elif declared and declared[0].name in ("self", "cls"):
        problem = "it is a method with no instance. Pass an instance, or the method of one"
    elif any(each.kind is each.VAR_POSITIONAL for each in declared):
        problem = "a model cannot fill *args. Take a list, or use functools.wraps if this is a wrapper"
    else:
        return [each for each in declared if each.kind is not each.VAR_KEYWORD]
    raise ToolError(f"{function.name!r} cannot be a tool: {problem}.")


class TypedArguments:
    """Checks a call against a signature, and builds the keywords to call the function with."""

    def __init__(self, function: Function) -> None:
        self.function = function
        self.parameters: list[Parameter] = []
        self.hidden: list[Parameter] = []
        for declared in _declared(function):
            parameter = Parameter(declared)
            problem = parameter.why_unfillable()
            if problem and (parameter.required or isinstance(parameter.hint, str)):
                raise ToolError(
                    f"A model cannot fill the parameter {parameter.name!r} of tool {function.name!r}: {problem}. "
                    "Change the type, fix the argument with functools.partial, or read it from ctx.deps."
                )
            (self.hidden if problem else self.parameters).append(parameter)
        self.rows = [(each.name, each.plain, each) for each in self.parameters]
        self.names = frozenset(each.name for each in self.parameters)
        self.renamed = {each.alias: each.name for each in self.parameters if each.alias != each.name}

    def schema(self) -> dict[str, Value]:
        """The schema that a model is shown."""
        documented = read_docstring(self.function.fn)[1]
        properties = {each.alias: each.schema(documented.get(each.name)) for each in self.parameters}
        required = [each.alias for each in self.parameters if each.required]
        return {"type": "object", "properties": properties, **({"required": required} if required else {})}

    def _by_name(self, arguments: Mapping[str, Value]) -> dict[str, Value]:
        return {self.renamed.get(key, key): value for key, value in arguments.items()}

    def _unknown(self, arguments: Mapping[str, Value]) -> list[str]:
        return unknown([key for key in arguments if key not in self.names], [each.alias for each in self.parameters])

    def check(self, arguments: Mapping[str, Value]) -> dict[str, Value]:
        """The final arguments. Every call passes here, so values of plain types take a short cut."""
        if self.renamed:
            arguments = self._by_name(arguments)
        faults = [] if self.names.issuperset(arguments) else self._unknown(arguments)
        final: dict[str, Value] = {}
        all_plain = True
        for name, plain, parameter in self.rows:
            value = arguments.get(name, ABSENT)
            kind = type(value)
            if kind in plain and (kind is not float or isfinite(value)):
                final[name] = value
                continue
            all_plain = False
            try:
                if (value := parameter.check(value)) is not ABSENT:
                    final[name] = value
            except ArgumentError as error:
                faults.append(str(error))
        if faults:
            raise invalid(self.function.name, faults)
        if not all_plain:
            return freeze(final)  # type: ignore[no-any-return]
        return arguments if type(arguments) is FrozenDict else FrozenDict(final)

    def build(self, final: Mapping[str, Value], given: Mapping[str, Value] | None) -> dict[str, Value]:
        """The keywords for the function. `given` is what `check` got, if that differed from `final`."""
        if not self.names.issuperset(final):
            raise invalid(self.function.name, self._unknown(final))
        keywords = {}
        for name, plain, parameter in self.rows:
            value = final.get(name, ABSENT)
            kind = type(value)
            if kind not in plain or (kind is float and not isfinite(value)):
                sent = given.get(parameter.alias, given.get(name, ABSENT)) if given else ABSENT
                try:
                    value = parameter.build(value, sent)
                except ArgumentError as error:
                    raise invalid(self.function.name, [str(error)]) from error.__cause__
            keywords[name] = value
        for parameter in self.hidden:
            keywords[parameter.name] = parameter.default_value()
        return keywords

    def complete(self, final: Mapping[str, object], given: Mapping[str, object] | None) -> Mapping[str, object]:
        """The storable form of the keywords that `build` makes."""
        keywords = self.build(final, given)
        shown = {}
        for name in (parameter.name for parameter in self.parameters):
            value = keywords[name]
            is_hidden_default = name not in final and isinstance(value, float) and value != value
            if not is_hidden_default:
                shown[name] = storable(value, final.get(name, ABSENT), (name,), finite=False)
        return {name: value for name, value in shown.items() if value is not ABSENT}
