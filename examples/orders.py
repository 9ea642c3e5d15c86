"""An order workflow: reserve, charge, wait up to three days for the warehouse's webhook, and ship.

    stepgraph serve examples/orders.py

The server needs nothing beside it. Its worker keeps the deadline, and goes on after a restart. A webhook that comes
before the wait is kept. If the shipment fails, the charge is refunded and the stock is released, in that order.
The file orders.log stands in for the shop's other systems. docs/background.md has the requests to send.
"""

import time
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from stepgraph import END, START, UNDO, Context, StateGraph, WaitFor


@dataclass
class Order:
    item: str
    address: str
    parcel: str = ""
    outcome: str = ""


def record(ctx: Context, what: str) -> None:
    with Path("orders.log").open("a", encoding="utf-8") as log:
        log.write(f"{ctx.thread}: {what}\n")


def reserve(order: Order, ctx: Context) -> None:
    record(ctx, f"reserved {order.item}")


def release(order: Order, ctx: Context) -> None:
    record(ctx, f"released {order.item}")


def charge(order: Order, ctx: Context) -> None:
    time.sleep(1)  # The bank is slow, so the webhook may overtake it.
    record(ctx, "charged")


def refund(order: Order, ctx: Context) -> None:
    record(ctx, "refunded")


def await_parcel(order: Order) -> WaitFor:
    return WaitFor("packed", into="parcel", timeout=timedelta(days=3), default="")


def ship(order: Order, ctx: Context) -> dict[str, str]:
    if not order.parcel:
        raise TimeoutError("The warehouse packed nothing in three days.")
    if order.address == "nowhere":
        raise ValueError("The carrier does not deliver there.")
    record(ctx, f"shipped {order.parcel}")
    return {"outcome": f"Parcel {order.parcel} is on its way."}


graph = StateGraph(Order, output="outcome")
# If the process dies inside one of these steps, a person is asked whether it took effect.
graph.add_node("reserve", reserve, undo=release, repeatable=False)
graph.add_node("charge", charge, undo=refund, repeatable=False)
graph.add_node("await_parcel", await_parcel)
graph.add_node("ship", ship, on_error=UNDO, repeatable=False)
graph.add_edge(START, "reserve").add_edge("reserve", "charge").add_edge("charge", "await_parcel")
graph.add_edge("await_parcel", "ship").add_edge("ship", END)
