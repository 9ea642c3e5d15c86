"""Short ways to write to a store directly."""

from stepgraph.testing.store_contract.shortcuts import claim, head, loaded, started, written

__all__ = ["claim", "head", "loaded", "started", "written"]
