"""What a reply costs, and how much a model can read: from the user, or from the tables of `genai-prices`.

The library takes a third of a second to import, so it is loaded when a price is first asked for. It works offline.
"""

import functools
import math
from dataclasses import dataclass, fields
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from stepgraph.keywords import suggests_keywords
from stepgraph.models.options import bad_option
from stepgraph.usage import Usage

if TYPE_CHECKING:
    from decimal import Decimal

    from genai_prices.types import ModelInfo, TieredPrices


@suggests_keywords
@dataclass(frozen=True)
class Prices:
    """A model's prices for a million tokens. Listed prices are in US dollars; your own may be in any currency.

    Attributes:
        input: The price of input tokens.
        output: The price of output tokens, reasoning included.
        cached: The price of input that is read from the prompt cache. By default it is `input`.
        cache_write: The price of input that is written to the prompt cache. By default it is `input`.

    Raises:
        ModelError: A price is negative, or is not a number.
    """

    input: float
    output: float
    cached: float | None = None
    cache_write: float | None = None

    def __post_init__(self) -> None:
        for field in fields(self):
            price = getattr(self, field.name)
            is_left_out = price is None and field.default is None
            if not is_left_out and not (type(price) in (int, float) and 0 <= price < math.inf):
                raise bad_option(f"The price {field.name!r} must be a number of 0 or more; got {price!r}.")

    def cost(self, usage: Usage) -> float:
        """Return what these tokens cost. Tokens that are neither input nor output are priced as output.

        Args:
            usage: The tokens of one or more calls.
        """
        cached = self.input if self.cached is None else self.cached
        cache_write = self.input if self.cache_write is None else self.cache_write
        uncached_tokens = max(0, usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens)
        total = uncached_tokens * self.input + usage.cached_tokens * cached + usage.cache_write_tokens * cache_write
        total += (usage.output_tokens + usage.other_tokens) * self.output
        return total / 1_000_000


@functools.lru_cache(maxsize=256)
def find_listing(model: str, provider: str, base_url: str | None) -> "ModelInfo | None":
    """Find a model in the price tables, under the provider that owns `base_url`, or else under `provider`."""
    from genai_prices.data_snapshot import get_snapshot

    tables = get_snapshot()
    try:
        seller = tables.find_provider(None, None, base_url)
    except LookupError:
        seller = None
    try:
        return tables.find_provider_model(model, seller, None if provider == "custom" else provider, None)[1]
    except LookupError:
        return None


def listed_cost(listing: "ModelInfo", usage: Usage) -> float | None:
    """Price a reply at today's listed rates. The library's own sum takes longer than a whole tool round."""
    listed = vars(listing.get_prices(datetime.now(UTC)))
    names = ("input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok")
    rates = tuple(_rate(listed.get(name), usage.input_tokens) for name in names)
    if rates[0] is None or rates[1] is None:
        return None
    return _prices(*rates).cost(usage)


_prices = functools.lru_cache(maxsize=256)(Prices)


def _rate(price: "Decimal | TieredPrices | None", input_tokens: int) -> float | None:
    """Some models cost more for all tokens once the input is longer than a threshold."""
    if price is None:
        return None
    if not hasattr(price, "tiers"):
        return float(price)
    reached = [tier.price for tier in price.tiers if input_tokens > tier.start]  # type: ignore[union-attr]
    return float(reached[-1] if reached else price.base)  # type: ignore[union-attr]
