"""A misspelt keyword is answered with the right one."""

import asyncio
import dataclasses
import importlib
import inspect

import pytest

import stepgraph as sg
from stepgraph.models.http.model import HTTPModel
from stepgraph.models.options import OPTIONS
from stepgraph.testing import ScriptedModel
from stepgraph.types import ModelSettings
from tests.api.public import MODULES

ONLY_RECEIVED = {
    *("stepgraph.errors", "stepgraph.types", "stepgraph.stores.base"),
    *("AnyPause", "Checkpoint", "Context", "Elicitation", "GatedCall", "ImportReport", "MemoryHit", "Pause", "Run"),
    *("Request", "Schedule", "ThreadComparison", "Workers"),
}
"""The modules and the classes whose objects stepgraph makes, and users do not."""
USED_THROUGH_METHODS = {"Archive", "Client", "Memory", "Run", "Runtime", "StateGraph", "Tail"}


def callables_of(module, name):
    thing = getattr(importlib.import_module(module), name)
    if inspect.isfunction(thing):
        yield name, thing
    if not inspect.isclass(thing) or issubclass(thing, Exception | sg.Event):
        return
    if ONLY_RECEIVED.isdisjoint([module, name]):
        yield name, thing.__init__
    if name in USED_THROUGH_METHODS:
        methods = inspect.getmembers(thing, inspect.isfunction)
        yield from ((f"{name}.{key}", method) for key, method in methods if not key.startswith("_"))


def last_option(function):
    """The name of its last optional parameter. It is None if there is none, or the function takes any keyword."""
    parameters = inspect.signature(function).parameters.values()
    options = [each.name for each in parameters if each.default is not each.empty]
    if options and not any(each.kind == each.VAR_KEYWORD for each in parameters):
        return options[-1]
    return None


def answer_to(function, keyword):
    try:
        result = function(**{keyword: None})
        if inspect.iscoroutine(result):
            asyncio.run(result)
    except TypeError as error:
        return str(error)


@pytest.mark.parametrize("module", sorted(set(MODULES) - {"stepgraph.stores.base"}))
def test_every_public_callable_with_options_suggests_the_right_one(module):
    silent = []
    for export in importlib.import_module(module).__all__:
        for name, function in callables_of(module, export):
            option = last_option(function)
            if option and f"Did you mean {option!r}?" not in answer_to(function, option + option[-1]):
                silent.append(name)
    assert silent == []


def graph():
    return sg.tool_loop(ScriptedModel([]))


def openai(**options):
    return sg.OpenAIChat("gpt", api_key="none", base_url="http://127.0.0.1:1", **options)


@pytest.mark.parametrize(
    ("mistake", "right"),
    [
        (lambda: sg.Runtime(graph()).run("Hi", thread_id="t"), "thread"),
        (lambda: sg.Runtime(graph()).run(inputs="Hi"), "input"),
        (lambda: sg.Runtime(graph()).stream("Hi", dep=1), "deps"),
        (lambda: sg.Runtime(graph()).accept("Hi", dealy=1), "delay"),
        (lambda: sg.Runtime(graph()).resume("t", answer={}), "answers"),
        (lambda: asyncio.run(sg.Runtime(graph()).aanswer("t", {}, role=["a"])), "roles"),
        (lambda: sg.Runtime(graph()).undo("t", ifbusy="wait"), "if_busy"),
        (lambda: sg.Runtime(graph()).replace(max_step=1), "max_steps"),
        (lambda: graph().add_node("a", print, time_out=1), "timeout"),
        (lambda: sg.tool(idempotant=True)(graph), "idempotent"),
        (lambda: sg.tool(graph, nmae="a"), "name"),
        (lambda: sg.tool(graph).copy_with(graph, descripton="a"), "description"),
        (lambda: sg.Tool.from_schema("a", "A.", {"type": "object"}, dict, time_out=1), "timeout"),
        (lambda: sg.MCPTools(["server"], prefx="a"), "prefix"),
        (lambda: openai(temprature=0), "temperature"),
        (lambda: openai(max_retry=0), "max_retries"),
        (lambda: openai(apikey="none"), "api_key"),
        (lambda: openai().call("Hi", temprature=0), "temperature"),
        (lambda: openai().call("Hi", tool=[]), "tools"),
        (lambda: sg.AnthropicChat("claude", api_key="none", baseurl="http://127.0.0.1:1"), "base_url"),
        (lambda: sg.OpenAIResponses("gpt", api_key="none", baseurl="http://127.0.0.1:1"), "base_url"),
        (lambda: sg.DashScopeChat(api_key="none", baseurl="http://127.0.0.1:1"), "base_url"),
        (lambda: ScriptedModel([], price=None), "prices"),
    ],
)
def test_a_callable_that_takes_any_keyword_suggests_the_right_one_too(mistake, right):
    with pytest.raises((TypeError, sg.StepgraphError), match=f"Did you mean {right!r}"):
        mistake()


def test_type_checkers_are_told_of_every_keyword_that_a_provider_takes():
    parameters = [each for base in (sg.ChatModel, HTTPModel) for each in inspect.signature(base).parameters.values()]
    passed_on = {each.name for each in parameters if each.kind == each.KEYWORD_ONLY}
    assert ModelSettings.__annotations__.keys() == (passed_on | OPTIONS.keys()) - {"model", "max_retries"}


def test_a_checked_callable_still_looks_like_itself():
    assert inspect.iscoroutinefunction(sg.Runtime.athreads)
    assert inspect.signature(sg.Runtime.athreads) == inspect.signature(sg.Runtime.threads)
    assert list(inspect.signature(sg.Send).parameters) == ["node", "payload"]
    assert dataclasses.replace(sg.Ask("Why?"), into="reason") == sg.Ask("Why?", "reason")
