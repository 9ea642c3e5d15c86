"""What the inspector of one server keeps between requests."""

import logging
import secrets
from collections.abc import Mapping
from functools import cached_property

from stepgraph.archive.results import ThreadInfo
from stepgraph.errors import StepgraphError, StoreError, ThreadError
from stepgraph.nodes.state import AgentState
from stepgraph.runtime.runtime import Runtime
from stepgraph.server.inspector.forms import FormSchemas
from stepgraph.server.service import Service
from stepgraph.views.plain import JsonObject
from stepgraph.views.report_data import pictures

log = logging.getLogger("stepgraph.server")
MAX_STALLED = 1000


class Doubts:
    """Finds the calls that a killed process has left in doubt. Each stalled thread is examined once."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._examined: dict[str, float] = {}

    def unexamined(self, scope: Mapping[str, object]) -> list[ThreadInfo]:
        """The stalled threads that have changed since they were examined. A worker looks after those of a queue."""
        stalled = self._runtime.threads("stalled", metadata=scope, limit=MAX_STALLED)
        return [each for each in stalled if each.queue is None and self._examined.get(each.thread) != each.updated]

    def open_pauses(self, scope: Mapping[str, object]) -> list[str]:
        """Open the pauses that a resume would open for these calls, and return the names of their threads."""
        if len(self._examined) > 10 * MAX_STALLED:
            self._examined = {}
        opened = []
        for thread in self.unexamined(scope):
            try:
                opened += self._examine(thread.thread)
            except (ThreadError, StoreError):
                continue  # Someone has just taken it or deleted it, or the store is away. The next poll tells.
            except StepgraphError as error:
                log.warning("Thread %r has a call in doubt, and cannot be asked about it. %s", thread.thread, error)
            self._examined[thread.thread] = thread.updated
        return opened

    def _examine(self, thread: str) -> list[str]:
        steps = self._runtime.get(thread).open_steps
        if not any(task.status == "started" for step in steps for task in step.tasks):
            return []
        return [self._runtime.answer(thread, {}).thread]


class InspectorState:
    """The inspector of one server.

    Attributes:
        server: It differs after each restart, which tells open tabs to ask for the settings again.
        forms: The schemas of the graph's forms.
        fields: The fields that the forms for an input and for a fork offer.
        doubts: The calls in doubt.
    """

    def __init__(self, service: Service) -> None:
        self._service = service
        self.server = secrets.token_hex(8)
        self.forms = FormSchemas(service.runtime.graph)
        self.doubts = Doubts(service.runtime)
        self.fields = self._offered_fields()

    def _offered_fields(self) -> list[str]:
        """Those that callers may set, without the tool loop's own."""
        settable = [name for name in self._service.rules.settable if name != self._message_field]
        if AgentState.__annotations__.keys() <= self._service.runtime.topology.fields.keys():
            return [name for name in settable if name not in AgentState.__annotations__]
        return settable

    @cached_property
    def _message_field(self) -> str | None:
        """The input field, if it takes text. An input of any other type is a part of the form."""
        name, rules = self._service.rules.field, self._service.rules
        return name if name is not None and (rules.takes_messages or self.forms.takes_text(name)) else None

    @cached_property
    def settings(self) -> JsonObject:
        """What the page needs to know of the graph."""
        return {
            "server": self.server,
            "graph": f"served by {self.server}",
            "pictures": pictures(self._service.runtime.topology),
            "anonymous": self._service.rules.trusts_callers,
            "input": self._message_field,
            "form": self.forms.fields(self.fields),
        }
