"""`Tool`: a function, with what a model is told about it and the way its calls are checked.

Declaring a tool does almost nothing. Its signature is read when it is collected or first used, and its docstring and
schema when a model first needs them.
"""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, Concatenate, Generic, Self, TypedDict, Unpack, overload

from stepgraph.data.kinds import Value
from stepgraph.durations import Duration, to_timeout
from stepgraph.errors import ToolError
from stepgraph.graphs.policies import Retry, as_retry
from stepgraph.keywords import suggests_keywords
from stepgraph.tools.docstrings import read_docstring
from stepgraph.tools.functions import Function, innermost, is_awaited, local_hints
from stepgraph.tools.json_types import AnyFunction, Json, JsonObject
from stepgraph.tools.results import as_text
from stepgraph.tools.schema_arguments import SchemaArguments
from stepgraph.tools.typed_arguments import TypedArguments
from stepgraph.tools.undo import call_undo, check_undo, needs_instance

if TYPE_CHECKING:
    from typing_extensions import ParamSpec, TypeVar

    # With defaults, a bare `Tool` is a complete annotation.
    P = ParamSpec("P", default=...)
    R = TypeVar("R", default=Any, covariant=True)
    Q = ParamSpec("Q")
    T = TypeVar("T")
else:
    from typing import ParamSpec, TypeVar

    P, Q, R, T = ParamSpec("P"), ParamSpec("Q"), TypeVar("R"), TypeVar("T")


class ToolOptions(TypedDict, total=False):
    """The options that every way of making a tool takes.

    Attributes:
        return_direct: Whether its value ends the turn, and is the turn's output.
        idempotent: Whether running a call twice is harmless, so that it may run again after a crash.
        timeout: How long a call may take, in seconds or as a `timedelta`.
        retry: How many more times to try a call that raises, or a `Retry`.
        convert: A function that turns a result into text for the model.
        undo: A function that takes a call back.
    """

    return_direct: bool
    idempotent: bool
    timeout: Duration | None
    retry: Retry | int | None
    convert: Callable[[Value], str] | None
    undo: AnyFunction | None


class Tool(Generic[P, R]):
    """A function that a model may call. Calling the tool calls the function, with no validation.

    Make one with `tool`, which describes the arguments, or with `Tool.from_schema`.

    Args:
        description: What the model is told about it. By default it is taken from the function's docstring.

    Attributes:
        name: The name that the model calls it by.
        fn: The function.
        is_async: Whether the function is awaited.
        return_direct: Whether its value ends the turn, and is the turn's output.
        idempotent: Whether running a call twice is harmless.
        timeout: The seconds that a call may take, or None.
        retry: How a call that raises is tried again, or None.
        convert: The function that turns a result into text for the model, or None.
        undo: The function that takes a call back, or None.

    Raises:
        ToolError: If the function cannot be a tool, or an option is wrong.
    """

    _schema: Mapping[str, Value] | None = None
    _origin: "Callable[[], Tool | None] | None" = None
    _changes: Mapping[str, object] | None = None
    parse: Callable[[JsonObject], object] | None = None
    """If the function applies a pydantic model to its schema's arguments: that step. Gates see the defaults it adds."""

    @suggests_keywords
    def __init__(
        self,
        fn: Callable[P, R],
        *,
        name: str | None = None,
        description: str | None = None,
        return_direct: bool = False,
        idempotent: bool = False,
        timeout: Duration | None = None,
        retry: Retry | int | None = None,
        convert: Callable[[Value], str] | None = None,
        undo: AnyFunction | None = None,
    ) -> None:
        inner = innermost(fn)
        if not callable(inner):
            raise ToolError(f"A tool is made from a function, not {type(fn).__name__}. To name one: @tool(name=...).")
        self.name = getattr(inner, "__name__", type(inner).__name__) if name is None else name
        if not isinstance(self.name, str) or not self.name.strip() or self.name == "<lambda>":
            raise ToolError(f"{self.name!r} cannot be the name of a tool. Give it one: tool(fn, name='...').")
        self.fn = self.__wrapped__ = fn
        self.return_direct = return_direct
        self.idempotent = idempotent
        self.timeout = None if timeout is None else to_timeout(timeout, f"The timeout of tool {self.name!r}", ToolError)
        self.retry = as_retry(retry)
        self.convert = convert
        self.undo = undo
        self.is_async = is_awaited(fn)
        self.__name__ = self.name
        self.__doc__ = inner.__doc__
        self._description = description
        self._hints = local_hints(fn)

    @staticmethod
    def from_schema(
        name: str,
        description: str,
        parameters: Mapping[str, Json],
        fn: Callable[..., T],
        **options: Unpack[ToolOptions],
    ) -> "Tool[..., T]":
        """Make a tool whose parameters are given as a schema.

        Args:
            name: The name that the model calls it by.
            description: What the model is told about it.
            parameters: A JSON Schema of any draft, or a schema from OpenAPI or Swagger, that describes an object.
            fn: The function, plain or async. It gets the validated arguments as keywords.
            **options: The other options of `tool`.

        Returns:
            The tool. Its schema is read when a graph is built with it, or when it is first used.

        Raises:
            ToolError: `parameters` is no dict, or an option is wrong.
        """
        if not isinstance(parameters, Mapping):
            raise ToolError(f"The parameters of tool {name!r} are a JSON Schema, as a dict, not {parameters!r}.")
        made = Tool(fn, name=name, description=description, **options)
        made._schema = parameters
        return made

    def __call__(self, /, *args: P.args, **keywords: P.kwargs) -> R:
        return self.fn(*args, **keywords)

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(
        self: "Tool[Concatenate[Value, Q], T]", instance: object, owner: type | None = None
    ) -> "Tool[Q, T]": ...
    def __get__(self, instance: object, owner: type | None = None) -> "Tool":
        if self._schema is not None or not hasattr(self.fn, "__get__"):
            return self
        bound = self.fn.__get__(instance, owner)
        if bound is self.fn:
            return self
        if self.undo is not None and needs_instance(self.undo):
            return self.copy_with(bound, undo=self.undo.__get__(instance, owner))
        return self.copy_with(bound)

    def __repr__(self) -> str:
        return f"Tool({self.name!r})"

    def copy_with(self, fn: AnyFunction, **changes: Value) -> "Tool":
        """Make a copy of this tool.

        Args:
            fn: The function of the copy.
            **changes: The options to change, as `tool` takes them.
        """
        options = {option: getattr(self, option) for option in ("name", *ToolOptions.__annotations__)}
        made = Tool(fn, **{**options, "description": self._description, **changes})
        made._schema, made._hints, made._origin = self._schema, self._hints, self._origin
        made._changes = {**(self._changes or {}), **changes}
        made.parse = self.parse
        return made

    def check_declaration(self) -> None:
        """Read the signature or the schema now, so that a fault in it does not wait for the middle of a run.

        Raises:
            ToolError: The tool is declared wrongly.
        """
        self._arguments  # noqa: B018
        if self.undo is not None:
            check_undo(self.name, self.undo, self._function, is_typed=self._schema is None)

    def follow(self, origin: "Callable[[], Tool | None]") -> None:
        """Say that this tool is defined elsewhere, as on an MCP server, and that its definition may change.

        Args:
            origin: Gives the tool as it is defined now, or None if it has been withdrawn.
        """
        self._origin = origin

    def latest(self) -> "Tool | None":
        """This tool as it is defined now, with the options that were changed in this copy. None if it is withdrawn."""
        if self._origin is None:
            return self
        current = self._origin()
        if current is None or self._changes is None:
            return current
        if current._schema is self._schema:
            return self
        return current.copy_with(self.fn, **self._changes)

    @cached_property
    def _function(self) -> Function:
        return Function(self.name, self.fn, self._hints)

    @cached_property
    def _arguments(self) -> TypedArguments | SchemaArguments:
        if self._schema is None:
            return TypedArguments(self._function)
        if self.parse is None:
            return SchemaArguments(self._function, self._schema)
        from stepgraph.tools.defaults import ArgumentsWithDefaults

        return ArgumentsWithDefaults(self._function, self._schema, self.parse)

    @cached_property
    def description(self) -> str:
        """What the model is told: the docstring without its list of parameters, unless one was given."""
        return read_docstring(self.fn)[0] if self._description is None else self._description

    @cached_property
    def parameters(self) -> JsonObject:
        """The JSON Schema of the arguments, in the form that a model is shown."""
        return self._arguments.schema()

    @property
    def returns(self) -> Value:
        """The function's return annotation, or Any."""
        return self._function.returns

    def check(self, arguments: Mapping[str, Value]) -> dict[str, Value]:
        """Validate what a model sent, and mend the slips in it that have only one meaning.

        Args:
            arguments: The arguments of a call.

        Returns:
            The final arguments, which are storable and read-only. A typed function's defaults are filled in.

        Raises:
            ArgumentError: The arguments are invalid. The message is written for the model.
        """
        return self._arguments.check(arguments)

    def complete(self, final: Mapping[str, object], given: Mapping[str, object] | None = None) -> Mapping[str, object]:
        """Everything that `invoke` would give the function, in the form that `check` returns.

        It differs from `final` if that lacks a default, as when the tool has gained a parameter since it was checked.

        Args:
            final: The arguments that `check` returned.
            given: The arguments as the model sent them, if those differ.

        Raises:
            ArgumentError: If `final` does not fit the tool.
        """
        return self._arguments.complete(final, given)

    def invoke(self, final: Mapping[str, Value], ctx: object = None, given: Mapping[str, Value] | None = None) -> R:
        """Call the function with the objects that the final arguments stand for.

        Args:
            final: What `check` returned.
            ctx: The `Context`, for a function that takes one.
            given: What `check` got, if that differed from `final`.

        Returns:
            The function's value, or its coroutine if it is async.

        Raises:
            ArgumentError: `final` has since been changed into something invalid. The function is not called then.
        """
        keywords = self._arguments.build(final, given)
        function = self._function
        for name in function.contexts:
            keywords[name] = ctx
        result: R = function.call(**keywords)
        return result

    def keywords(self, final: Mapping[str, Value], given: Mapping[str, Value] | None = None) -> dict[str, Value]:
        """Make the objects that `invoke` gives the function, by name.

        Args:
            final: What `check` returned.
            given: What `check` got, if that differed from `final`.

        Raises:
            ArgumentError: `final` is invalid.
        """
        return self._arguments.build(final, given)

    def take_back(
        self, final: Mapping[str, Value], result: object, ctx: object, given: Mapping[str, Value] | None = None
    ) -> object:
        """Call `undo` for a call that succeeded.

        Args:
            final: The call's final arguments.
            result: The call's result.
            ctx: The `Context`, for an `undo` that takes one.
            given: What the model sent, if that differed from `final`.

        Returns:
            What `undo` returns, or its coroutine if it is async.
        """
        assert self.undo
        return call_undo(self.undo, self.keywords(final, given), result, ctx)

    def render(self, value: object) -> str:
        """Turn a result into the text that the model gets.

        Args:
            value: What the function returned.

        Returns:
            Text as it is, "done" for None, and JSON for anything else. `convert` is applied first.
        """
        if self.convert is not None:
            value = self.convert(value)
        return value if type(value) is str else as_text(value)
