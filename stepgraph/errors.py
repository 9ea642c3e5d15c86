"""Every error that stepgraph raises. A message says what happened, where, and what to do."""

from collections.abc import Iterable, Mapping

__all__ = [
    "AlreadyAnsweredError",
    "ApproverError",
    "ArgumentError",
    "GraphChangedError",
    "GraphError",
    "MissingRoleError",
    "ModelError",
    "NodeError",
    "OutcomeUnknownError",
    "OutputError",
    "PauseClosedError",
    "PauseError",
    "ReadOnlyError",
    "StateError",
    "StepLimitError",
    "StepgraphError",
    "StoreError",
    "ThreadBusyError",
    "ThreadError",
    "ThreadLostError",
    "ToolError",
    "UnfinishedTurnError",
    "UnknownThreadError",
    "WorkerError",
]


class StepgraphError(Exception):
    """The base of all stepgraph errors.

    Attributes:
        thread: The thread whose run it stopped, or None.
        where: The child graphs in which it happened, outermost first.
    """

    thread: str | None = None
    where: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"In {'/'.join(self.where)}: {self._text()}" if self.where else self._text()

    def _text(self) -> str:
        return super().__str__()


class GraphError(StepgraphError):
    """A graph, a node or a route is wrong.

    Attributes:
        problems: A sentence for each fault that was found.
    """

    def __init__(self, *problems: str) -> None:
        super().__init__(*problems)
        self.problems = list(problems)

    def _text(self) -> str:
        if len(self.problems) == 1:
            return self.problems[0]
        return f"The graph has {len(self.problems)} problems:" + "".join(f"\n- {p}" for p in self.problems)


class GraphChangedError(GraphError):
    """A stored thread cannot go on with this graph."""


class StateError(StepgraphError):
    """A value does not fit the state, or cannot be stored.

    Args:
        message: What happened, and what to do.

    Attributes:
        node: The node that wrote the value, or None.
        field: The field of the state, or None.
    """

    def __init__(self, message: str, *, node: str | None = None, field: str | None = None) -> None:
        super().__init__(message)
        self.node = node
        self.field = field


class ReadOnlyError(StateError, TypeError):
    """A list, dict or set of the state was changed in place."""


class NodeError(StepgraphError):
    """A node or its router raised. The thread is `failed` and can be resumed.

    The original exception is its `__cause__`. That includes a `ModelError`, a `ToolError` or an `OutputError`.

    Args:
        message: What happened, and what to do.

    Attributes:
        node: The name of the node.
    """

    def __init__(self, message: str, *, node: str = "") -> None:
        super().__init__(message)
        self.node = node


class StepLimitError(StepgraphError):
    """A turn took more than `max_steps` steps."""


class PauseError(StepgraphError):
    """An answer was refused. Nothing was stored.

    Args:
        message: What happened, and what to do.

    Attributes:
        pause: The id that the answer named, or None.
    """

    def __init__(self, message: str, *, pause: str | None = None) -> None:
        super().__init__(message)
        self.pause = pause


class PauseClosedError(PauseError):
    """The pause that an answer names is not open: it is unknown, already answered, or past its deadline."""


class ApproverError(PauseError):
    """This person's answer does not count: they have no name, gave the turn input, or approved at another gate."""


class MissingRoleError(ApproverError):
    """Whoever answers, or makes a request, lacks the role that it takes. The message names the role."""


class AlreadyAnsweredError(ApproverError):
    """This person has approved the call already, and its pause waits for somebody else."""


class ThreadError(StepgraphError):
    """The thread's status does not allow what was asked, or an option of the call is wrong.

    Args:
        message: What happened, and what to do.

    Attributes:
        thread: The thread's name, or "".
    """

    def __init__(self, message: str, *, thread: str = "") -> None:
        super().__init__(message)
        self.thread = thread


class UnknownThreadError(ThreadError):
    """The store has no such thread."""


class UnfinishedTurnError(ThreadError):
    """The thread's latest turn has not ended, so it takes no new input."""


class ThreadBusyError(ThreadError):
    """Another writer has the thread."""


class ThreadLostError(ThreadBusyError):
    """This writer had the thread, and another took it."""


class StoreError(StepgraphError):
    """The store cannot be opened, read or written."""


class WorkerError(StepgraphError):
    """A worker or a schedule is set up wrongly, Temporal cannot be reached, or the workers gave up on a thread."""


class ToolError(StepgraphError):
    """A tool is declared wrongly, or failed under `on_tool_error="raise"`.

    Attributes:
        max_length: How many characters of the message a model is told, or None for the usual 1,000.
    """

    max_length: int | None = None


class ArgumentError(ToolError):
    """A call's arguments do not fit its tool. The message is written for the model to act on."""


class OutcomeUnknownError(StepgraphError):
    """Raise it from a tool or a node that cannot tell whether it had its effect. Unless repeatable, it is in doubt."""


class OutputError(StepgraphError):
    """The model's answer did not fit `output_type`, and its retries are used up."""


class ModelError(StepgraphError):
    """A model call failed.

    Args:
        message: What happened, and what to do.

    Attributes:
        code: The provider's own code for the error, or None.
        status: The HTTP status, or None.
        request_id: The provider's id of the request, or None.
        retryable: Whether another attempt may succeed.
        retry_after: The seconds that the provider asked to wait first, or None.
    """

    def __init__(
        self,
        message: str,
        *,
        code: str | None = None,
        status: int | None = None,
        request_id: str | None = None,
        retryable: bool = False,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.code = code
        self.status = status
        self.request_id = request_id
        self.retryable = retryable
        self.retry_after = retry_after


def did_you_mean(name: object, known: Iterable[object]) -> str:
    """A sentence, with a leading space, that offers the nearest known name or else lists them."""
    from difflib import get_close_matches

    names = [str(each) for each in known]
    if close := get_close_matches(str(name), names, n=1):
        return f" Did you mean {close[0]!r}?"
    if not names:
        return ""
    return f" Known: {', '.join(map(repr, names[:12]))}{', ...' if len(names) > 12 else ''}."


_WAYS_OVER = {
    "langgraph.pregel.main.Pregel": (
        "A LangGraph graph does not run here. Build it again with tool_loop or stepgraph.StateGraph, and bring its "
        "threads with stepgraph.interop.import_langgraph. See docs/from-langgraph.md."
    ),
    "langgraph.graph.state.StateGraph": (
        "This is LangGraph's StateGraph. Import StateGraph from stepgraph, which is built in the same way. "
        "See docs/from-langgraph.md."
    ),
    "langgraph.checkpoint.base.BaseCheckpointSaver": (
        "This is a LangGraph checkpointer. Give a SQLite path or a postgresql:// URL, and bring its threads with "
        "stepgraph.interop.import_langgraph."
    ),
    "langgraph.types.Command": (
        "This is LangGraph's Command. Import Command from stepgraph. In place of Command(resume=answer), call "
        "runtime.resume(thread, {pause.id: answer})."
    ),
    "langgraph.prebuilt.tool_node.ToolNode": "This is LangGraph's ToolNode. Give its tools to tool_loop or RunTools.",
    "langchain_core.messages.base.BaseMessage": (
        "Convert LangChain messages with stepgraph.interop.from_langchain(messages)."
    ),
    "langchain_core.language_models.chat_models.BaseChatModel": (
        "Wrap a LangChain model: stepgraph.interop.LangChainChat(model)."
    ),
    "langchain_core.runnables.base.RunnableBinding": "Wrap a LangChain model: stepgraph.interop.LangChainChat(model).",
}


def class_names(value: object) -> list[str]:
    """The full names of a value's class and its bases. They tell another library's objects without importing it."""
    return [f"{kind.__module__}.{kind.__qualname__}" for kind in type(value).__mro__]


def way_over(value: object) -> str:
    """For an object of LangChain or LangGraph, a sentence with a leading space that says what to use here."""
    return next((f" {_WAYS_OVER[name]}" for name in class_names(value) if name in _WAYS_OVER), "")


def no_attribute(owner: object, name: str, instead: Mapping[str, str]) -> AttributeError:
    """For a method that other libraries have, the error says what to use here."""
    advice = f" Use {instead[name]}." if name in instead else ""
    return AttributeError(f"{type(owner).__name__} has no attribute {name!r}.{advice}", name=name, obj=owner)
