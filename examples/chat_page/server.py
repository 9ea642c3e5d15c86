"""A chat page on the AI SDK's client, with Stop, approvals, and a conversation that outlasts a reload.

    cd examples/chat_page
    npm install && npm run build
    CHAT_MODEL=openai:qwen3 CHAT_BASE_URL=http://127.0.0.1:11434/v1 python server.py

Then open http://127.0.0.1:8000. CHAT_MODEL is any name that `model_named` knows, and the URL is for a local server.
"""

import os
from pathlib import Path

import uvicorn
from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles

from stepgraph import Runtime, model_named, tool_loop
from stepgraph.server import Caller, create_app


def refund(order: str, amount: float) -> str:
    """Refund all or part of an order.

    Args:
        order: The order number, such as A-17.
        amount: The amount in euros.
    """
    return f"Refunded {amount:.2f} euros on order {order}."


def signed_in() -> Caller:
    """Stands in for your sign-in. A real customer would not have the role that approves refunds."""
    return Caller("visitor", scope={"user": "visitor"}, roles=["approver"])


def make_app() -> FastAPI:
    model = model_named(os.environ["CHAT_MODEL"], base_url=os.environ.get("CHAT_BASE_URL"))
    graph = tool_loop(model, [refund], system="You work at a shop's help desk. Be brief.", approve=[refund])
    agent = create_app(Runtime(graph, "chats.db"), auth=signed_in, hosts=["127.0.0.1", "localhost"])
    app = FastAPI(lifespan=agent.router.lifespan_context)
    app.mount("/agent", agent)
    app.mount("/", StaticFiles(directory=Path(__file__).parent / "public", html=True))
    return app


if __name__ == "__main__":
    uvicorn.run(make_app(), port=int(os.environ.get("PORT", "8000")))
