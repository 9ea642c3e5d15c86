"""Aids for testing graphs and models without a provider."""

from typing import TYPE_CHECKING, Any

from stepgraph.testing.models import ChatModelSuite
from stepgraph.testing.scripted import ScriptedModel

if TYPE_CHECKING:
    from stepgraph.testing.replay_differences import Difference
    from stepgraph.testing.replaying import Replay, replay
    from stepgraph.testing.store_contract import StoreContract
else:

    def __getattr__(name: str) -> Any:
        """These are loaded on first use, so that a script which only wants a ScriptedModel starts sooner."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        if name == "StoreContract":
            from stepgraph.testing.store_contract import StoreContract

            return StoreContract
        from stepgraph.testing import replaying

        return getattr(replaying, name)


__all__ = ["ChatModelSuite", "Difference", "Replay", "ScriptedModel", "StoreContract", "replay"]
