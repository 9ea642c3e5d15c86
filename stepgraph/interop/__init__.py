"""Bringing what you have from LangChain and LangGraph. It needs the extra `langchain`.

LangChain tools need nothing from here: they go straight into a list of tools.
"""

try:
    import langchain_core  # noqa: F401
except ImportError as error:
    raise ImportError("stepgraph.interop needs its extra: pip install 'stepgraph[langchain]'.") from error

from stepgraph.interop.chat import LangChainChat
from stepgraph.interop.importing import ImportReport, aimport_langgraph, import_langgraph
from stepgraph.models.langchain import from_langchain, to_langchain

__all__ = ["ImportReport", "LangChainChat", "aimport_langgraph", "from_langchain", "import_langgraph", "to_langchain"]
