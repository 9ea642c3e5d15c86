"""Graphs to draw: a returns desk that speaks Chinese, and an order flow of 40 nodes."""

import base64
import operator
from itertools import pairwise
from typing import Annotated, TypedDict

from stepgraph import END, START, AssistantMessage, Guard, StateGraph, ToolCall, Usage, tool_loop
from stepgraph.testing import ScriptedModel

HOSTILE = (
    "</script><script>alert(1)</script><!-- <img src=x onerror=alert(2)> <b>bold</b> [red]rich[/red] \x1b[2J\u202e"
)
PIXEL = base64.b64decode("R0lGODlhAQABAIAAAAAAAP///ywAAAAAAQABAAACAUwAOw==")
SHOWN = HOSTILE.replace("\x1b", "\\u001b").replace("\u202e", "\\u202e")


def clerk(messages):
    last, usage = messages[-1], Usage(input_tokens=120 * len(messages), output_tokens=24)
    if last.role == "user":
        return AssistantMessage(tool_calls=[ToolCall("find_order", {"order": "A-17"})], usage=usage)
    if last.name == "find_order":
        call = ToolCall("refund", {"order": "A-17", "amount": 80, "reason": "壶盖有裂痕"})
        return AssistantMessage("订单属实，我来办理退款。", tool_calls=[call], usage=usage)
    return AssistantMessage(last.content.splitlines()[-1], usage=usage)


def find_order(order: str) -> str:
    """Look up an order."""
    return f"订单 {order}：电热水壶一只，实付 129 元。"


def desk(paid=None, model=None, find_order=find_order):
    """Looks an order up, and then refunds it once that is approved. Each refund is added to `paid`."""

    def refund(order: str, amount: int, reason: str) -> str:
        """Refund an order."""
        if paid is not None:
            paid.append(amount)
        return f"已为订单 {order} 退款 {amount} 元。"

    limit = Guard(lambda call: "Over 500." if call.arguments["amount"] > 500 else None, names=["refund"])
    graph = tool_loop(model or ScriptedModel(clerk), [find_order, refund], approve=["refund"])
    return graph.insert_before("approval", "limit", limit)


class Notes(TypedDict, total=False):
    notes: Annotated[list, operator.add]


def noting(name):
    return lambda state: {"notes": [name]}


def chain(*names, **functions):
    graph = StateGraph(Notes)
    for name in names:
        graph.add_node(name, functions.get(name) or noting(name))
    for source, target in pairwise([START, *names, END]):
        graph.add_edge(source, target)
    return graph


def orders():
    """Parallel branches, routers, a loop, an error edge and two child graphs."""
    ways = [
        "接收订单 校验地址 识别客户 风险评分",
        "识别客户 查询库存 锁定库存 汇总检查",
        "识别客户 计算价格 应用优惠券 计算税费 汇总检查",
        "风险评分 汇总检查",
        "人工复核 补充材料 校验地址",
        "拒绝订单 释放库存 通知客户",
        "支付 开具发票 选择配送",
        "支付失败 释放库存",
        "仓库发货 跟踪物流 确认签收 发放积分 邀请评价 通知客户 归档",
        "门店备货 生成取货码 到店核销 发放积分",
        "生成激活码 发送邮件 发放积分",
    ]
    children = {
        "支付": chain("选择渠道", "预授权", "扣款", "对账"),
        "仓库发货": chain("拣货", "复核", "打包", "称重", "打印面单", "交接快递"),
    }
    graph = StateGraph(Notes)
    for name in dict.fromkeys(" ".join(ways).split()):
        graph.add_node(name, children.get(name) or noting(name), on_error="支付失败" if name == "支付" else None)
    for edge in [(START, "接收订单"), *(edge for way in ways for edge in pairwise(way.split())), ("归档", END)]:
        graph.add_edge(*edge)
    graph.add_conditional_edges(
        "汇总检查",
        lambda state: "通过" if "补充材料" in state["notes"] else "存疑",
        {"通过": "支付", "存疑": "人工复核", "高风险": "拒绝订单"},
    )
    return graph.add_conditional_edges(
        "选择配送", lambda state: "快递", {"快递": "仓库发货", "自提": "门店备货", "虚拟商品": "生成激活码"}
    )
