"""Tells the generator of the API reference what it cannot read from the source."""

import griffe

MADE_BY_STEPGRAPH = {"Checkpoint", "Context", "Memory", "Picture", "Run", "StepInfo", "Tail", "TaskInfo", "ThreadInfo"}
"""Users get objects of these classes and never make one, so their constructors are left out."""
SHOWN_AS_ONE = {
    "stepgraph.graphs.graph.StateGraph": "stepgraph.graphs.builder.GraphBuilder",
    "stepgraph.runtime.runtime.Runtime": "stepgraph.runtime.thread_control.ThreadControl",
    "stepgraph.testing.comparing.results.Comparison": "stepgraph.views.reports.HtmlPage",
    "stepgraph.views.reports.Report": "stepgraph.views.reports.HtmlPage",
}
"""Classes with a base that is not public. They are shown with its members as their own."""


class Stepgraph(griffe.Extension):
    def on_class_members(self, *, cls: griffe.Class, **_: object) -> None:
        if cls.name in MADE_BY_STEPGRAPH:
            cls.members.pop("__init__", None)
        for name, member in list(cls.members.items()):
            if isinstance(member, griffe.Attribute) and str(member.value).startswith("async_form("):
                cls.set_member(name, _async_form(name, cls.members[str(member.value.arguments[0])]))

    def on_package(self, *, pkg: griffe.Module, **_: object) -> None:
        if pkg.name != "stepgraph":
            return
        for path, base_path in SHOWN_AS_ONE.items():
            cls, base = pkg.modules_collection[path], pkg.modules_collection[base_path]
            for name, member in base.members.items():
                if name not in cls.members and (member.is_function or member.docstring):
                    cls.set_member(name, griffe.Alias(name, member, lineno=member.lineno))


def _async_form(name: str, method: griffe.Function) -> griffe.Function:
    """`aget = async_form(get)` is an async method with the parameters of `get`."""
    form = griffe.Function(name, parameters=method.parameters, returns=method.returns, parent=method.parent)
    form.lineno, form.endlineno = method.lineno, method.endlineno
    form.labels.add("async")
    text = method.docstring
    details = text.value.partition("\n")[2]
    form.docstring = griffe.Docstring(
        f"`{method.name}` for async code.\n{details}",
        parent=form,
        parser=text.parser,
        parser_options=text.parser_options,
    )
    return form
