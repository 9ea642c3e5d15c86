"""The bodies of requests and replies, as the OpenAPI description gives them."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from stepgraph.graphs.control import PauseKind
from stepgraph.stores.base import Status

Wait = Annotated[bool, Field(description="Reply when the run stops. If false, reply 202 as soon as it is stored.")]
Fields = Annotated[dict[str, Any], Field(description="Values for the state fields that the server lets callers set.")]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class NewRun(Body):
    message: str | None = Field(None, description="The user's message. It goes to the graph's input field.")
    fields: Fields = {}
    thread: str | None = Field(None, description="The thread to add a turn to. Left out, a new one is named.")
    request_id: str | None = Field(None, description="A request that repeats it adds nothing.")
    wait: Wait = True


class Resume(Body):
    answers: dict[str, Any] = Field(
        {}, description="Answers by pause id.", examples=[{"9f2c41d07be3a815": {"decision": "approve"}}]
    )
    by: str | None = Field(None, description="Who answers. It counts only if the server does not know the caller.")
    wait: Wait = True


class Fork(Body):
    at: int | None = Field(None, description="The id of a checkpoint of the root graph. Left out, the latest.")
    fields: Fields = {}


class Accepted(BaseModel):
    thread: str


class Pause(BaseModel):
    id: str
    node: str
    value: Any
    kind: PauseKind
    thread: str
    where: list[str]
    created: float
    deadline: float | None


class Thread(BaseModel):
    thread: str
    status: Status
    created: float
    updated: float
    metadata: dict[str, Any]
    error: str | None
    pauses: list[Pause]


class Run(Thread):
    output: Any
    path: list[str]
    next: list[str]
    turn: int
    checkpoint: int


class Checkpoint(BaseModel):
    id: int
    kind: str
    nodes: list[str]
    where: list[str]
    scope: str
    at: float
    seconds: float
    routes: dict[str, list[str]]
    next: list[str]
    changes: dict[str, Any]
    answers: list[dict[str, Any]]
    errors: list[str]


class Error(BaseModel):
    type: str
    message: str


class Problem(BaseModel):
    error: Error
