"""Aids for testing graphs and models, and for trying a change on stored threads."""

import importlib
from typing import TYPE_CHECKING

from stepgraph.testing.models import ChatModelSuite
from stepgraph.testing.scripted import ScriptedModel

_MODULE_OF = {
    "CompareOptions": "comparing.compare",
    "Comparison": "comparing.results",
    "Difference": "replaying.differences",
    "Replay": "replaying.replay",
    "StoreContract": "store_contract",
    "ThreadComparison": "comparing.threads",
    "acompare": "comparing.compare",
    "compare": "comparing.compare",
    "replay": "replaying.replay",
}

if TYPE_CHECKING:
    from stepgraph.testing.comparing.compare import CompareOptions, acompare, compare
    from stepgraph.testing.comparing.results import Comparison
    from stepgraph.testing.comparing.threads import ThreadComparison
    from stepgraph.testing.replaying.differences import Difference
    from stepgraph.testing.replaying.replay import Replay, replay
    from stepgraph.testing.store_contract import StoreContract
else:

    def __getattr__(name: str) -> object:
        """These are loaded on first use, so that a script which only wants a ScriptedModel starts sooner."""
        if name not in _MODULE_OF:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_MODULE_OF[name]}"), name)


__all__ = [
    "ChatModelSuite",
    "CompareOptions",
    "Comparison",
    "Difference",
    "Replay",
    "ScriptedModel",
    "StoreContract",
    "ThreadComparison",
    "acompare",
    "compare",
    "replay",
]
