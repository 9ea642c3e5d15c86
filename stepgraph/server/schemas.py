"""The bodies of requests and replies, as the OpenAPI description gives them."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from stepgraph.graphs.control import PauseKind
from stepgraph.models.messages import Json
from stepgraph.stores.base import Status

Wait = Annotated[bool, Field(description="Reply when the run stops. If false, reply 202 as soon as it is stored.")]
Fields = Annotated[dict[str, Json], Field(description="Values for the state fields that the server lets callers set.")]


class Body(BaseModel):
    """The base of request bodies. An unknown key, or a value of the wrong type, is refused."""

    model_config = ConfigDict(extra="forbid", strict=True)


class NewRun(Body):
    """The input of a new turn."""

    message: str | None = Field(None, description="The user's message. It goes to the graph's input field.")
    input: Json = Field(None, description="In place of message: any value for the input field, or an object of fields.")
    fields: Fields = {}
    thread: str | None = Field(None, description="The thread to add a turn to. Left out, a new one is named.")
    request_id: str | None = Field(None, description="A request that repeats it adds nothing.")
    if_busy: Literal["reject", "steer", "queue", "cancel"] = Field(
        "reject", description="What becomes of the input if the thread's turn is unfinished."
    )
    by: str | None = Field(None, description="Who sends it. It counts only if the server does not know the caller.")
    wait: Wait = True


class Resume(Body):
    """Answers to open pauses."""

    answers: dict[str, Json] = Field(
        {}, description="Answers by pause id.", examples=[{"9f2c41d07be3a815": {"decision": "approve"}}]
    )
    by: str | None = Field(None, description="Who answers. It counts only if the server does not know the caller.")
    roles: list[str] = Field([], description="The roles of `by`. They count only on a server with no `auth`.")
    wait: Wait = True


class Signal(Body):
    """A signal for a `WaitFor`."""

    name: str
    value: Json = None
    request_id: str | None = Field(None, description="A signal that repeats its name and this id is ignored.")
    wait: Wait = True


class Undo(Body):
    """The wish to undo the latest turn."""

    wait: Wait = True


class Revoke(Body):
    """Which grant to take back. That of a remembered approval is its tool's name."""

    key: str


class Fork(Body):
    """Where to fork, and what to change in the copy."""

    at: int | None = Field(None, description="The id of a checkpoint of the root graph. Left out, the latest.")
    fields: Fields = {}


class Accepted(BaseModel):
    """The request is stored, and the run goes on."""

    thread: str


class Pause(BaseModel):
    """Something that a thread waits for."""

    id: str
    node: str
    value: Json
    kind: PauseKind
    thread: str
    where: list[str]
    created: float
    deadline: float | None
    into: str | None
    keyed: bool
    details: dict[str, Json]
    item: Json


class InboxItem(BaseModel):
    """Input or a signal that is stored and not yet used."""

    kind: Literal["steer", "queue", "signal"]
    value: Json
    at: float
    request_id: str | None
    name: str | None
    not_before: float | None


class Thread(BaseModel):
    """How a thread stands, without its state."""

    thread: str
    status: Status
    created: float
    updated: float
    metadata: dict[str, Json]
    error: str | None
    pauses: list[Pause]


class Run(Thread):
    """A thread with its latest turn."""

    output: Json
    path: list[str]
    next: list[str]
    turn: int
    checkpoint: int
    inbox: list[InboxItem]
    usage: dict[str, int] | None
    cost: float | None


class Checkpoint(BaseModel):
    """One change of a thread's state."""

    id: int
    kind: str
    nodes: list[str]
    where: list[str]
    scope: str
    at: float
    seconds: float
    routes: dict[str, list[str]]
    next: list[str]
    changes: dict[str, Json]
    answers: list[dict[str, Json]]
    errors: list[str]


class Error(BaseModel):
    """Why a request was refused or failed."""

    type: str
    message: str


class Problem(BaseModel):
    """The body of an error response."""

    error: Error


REFUSALS: dict[int | str, Json] = {"4XX": {"model": Problem, "description": "Refused. Nothing was changed."}}
EVENT_STREAM: dict[int | str, Json] = {200: {"content": {"text/event-stream": {}}}}
