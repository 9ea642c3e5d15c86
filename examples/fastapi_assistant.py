"""An assistant with a clock, an alarm and the weather, behind two FastAPI endpoints.

    uvicorn fastapi_assistant:app --app-dir examples
    curl localhost:8000/chat --json '{"question": "杭州天气怎么样？十分钟后提醒我出门。"}'

/chat lets the loop run the tools. /chat/manual stops at each round, and this application decides on every call.
It needs the extra `server`, and no key: a few rules stand in for the model.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from fastapi import FastAPI
from pydantic import AwareDatetime, BaseModel

from stepgraph import Approve, ChatModel, Message, Reject, Runtime, ToolCall, ToolMessage, tool_loop
from stepgraph.testing import ScriptedModel

ZONE = ZoneInfo("Asia/Shanghai")
MAX_ALARMS = 3
alarms: list[datetime] = []


def clock() -> str:
    """获取用户所在时区的当前日期和时间。"""
    return datetime.now(ZONE).isoformat(timespec="seconds")


def set_alarm(time: AwareDatetime) -> str:
    """设置闹钟。

    Args:
        time: 响铃时间，ISO 8601 格式，带时区。
    """
    alarms.append(time)
    return f"闹钟已设在 {time.astimezone(ZONE):%H:%M}。"


def weather(city: str) -> str:
    """查询一个城市今天的天气。

    Args:
        city: 城市名，例如“杭州”。
    """
    return f"{city}今天小雨，18°C。"  # Made up: call a weather service here.


def rules(messages: Sequence[Message]) -> str | list[ToolCall]:
    """Asks for the weather and the time, then sets an alarm for ten minutes later, then repeats the results."""
    question = next(message.content for message in messages if message.role == "user")
    results = {message.name: message.content for message in messages if isinstance(message, ToolMessage)}
    reminds = "提醒" in question or "闹钟" in question
    if not results:
        calls = [ToolCall("weather", {"city": "杭州"})] if "天气" in question else []
        calls += [ToolCall("clock")] if reminds or "几点" in question else []
        return calls or "你可以问我时间和天气，或者让我设闹钟。"
    if reminds and "set_alarm" not in results:
        later = datetime.fromisoformat(results["clock"]) + timedelta(minutes=10)
        return [ToolCall("set_alarm", {"time": later.isoformat()})]
    return "".join(text for name, text in results.items() if name != "clock") or f"现在是 {results['clock'][11:16]}。"


model: ChatModel = ScriptedModel(rules)  # For Qwen: DashScopeChat(), with DASHSCOPE_API_KEY set.
tools, system = [clock, set_alarm, weather], "你是一个生活助手，请用中文简短回答。"
automatic = Runtime(tool_loop(model, tools, system=system))
manual = Runtime(tool_loop(model, tools, system=system, execute_tools=False))
app = FastAPI(title="Assistant")


class Question(BaseModel):
    question: str


class Reply(BaseModel):
    answer: str


class ManualReply(Reply):
    rounds: list[list[str]]


@app.post("/chat")
async def chat(body: Question) -> Reply:
    run = await automatic.arun(body.question)
    return Reply(answer=run.output)


def decide(call: ToolCall) -> Approve | Reject:
    """`Respond(result)` is a third choice, for a call that the application carries out itself."""
    if call.name == "set_alarm" and len(alarms) >= MAX_ALARMS:
        return Reject(f"最多只能设 {MAX_ALARMS} 个闹钟。")
    return Approve()


@app.post("/chat/manual")
async def chat_by_rounds(body: Question) -> ManualReply:
    run, rounds = await manual.arun(body.question), []
    while run.status == "paused":
        rounds.append([pause.value.name for pause in run.pauses])
        run = await manual.aresume(run.thread, {pause.id: decide(pause.value) for pause in run.pauses})
    reply = ManualReply(answer=run.output, rounds=rounds)
    await manual.adelete(run.thread)  # A thread that has paused is kept until it is deleted.
    return reply
