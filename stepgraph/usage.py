"""`Usage`: the tokens that model calls used. It is below every other layer, because runs add usages up."""

from dataclasses import dataclass

from stepgraph.data.kinds import Immutable
from stepgraph.keywords import suggests_keywords

_PARTS = ("cached_tokens", "reasoning_tokens", "cache_write_tokens")


@suggests_keywords
@dataclass(frozen=True, init=False, repr=False)
class Usage(Immutable):
    """The tokens of one model call, or of several. Usages add up with `+`.

    Attributes:
        input_tokens: Everything that the model read, whether or not it came from a cache.
        output_tokens: Everything that the model wrote, its reasoning included.
        other_tokens: Tokens that a provider counts in its total, but in neither of the above.
        cached_tokens: The part of `input_tokens` that was read from the provider's prompt cache.
        reasoning_tokens: The part of `output_tokens` that was spent on reasoning.
        cache_write_tokens: The part of `input_tokens` that was written to the provider's prompt cache.
    """

    input_tokens: int = 0
    output_tokens: int = 0
    other_tokens: int = 0
    cached_tokens: int = 0
    reasoning_tokens: int = 0
    cache_write_tokens: int = 0

    def __init__(
        self,
        input_tokens: int = 0,
        output_tokens: int = 0,
        other_tokens: int = 0,
        cached_tokens: int = 0,
        reasoning_tokens: int = 0,
        cache_write_tokens: int = 0,
    ) -> None:
        # A usage is stored with every reply, so the counts that are usually zero are left to the class's defaults.
        fields = self.__dict__
        fields["input_tokens"] = input_tokens
        fields["output_tokens"] = output_tokens
        if other_tokens:
            fields["other_tokens"] = other_tokens
        if cached_tokens:
            fields["cached_tokens"] = cached_tokens
        if reasoning_tokens:
            fields["reasoning_tokens"] = reasoning_tokens
        if cache_write_tokens:
            fields["cache_write_tokens"] = cache_write_tokens

    @property
    def total_tokens(self) -> int:
        """The sum of the input, output and other tokens."""
        return self.input_tokens + self.output_tokens + self.other_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.other_tokens + other.other_tokens,
            self.cached_tokens + other.cached_tokens,
            self.reasoning_tokens + other.reasoning_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
        )

    def __repr__(self) -> str:
        shown = ["input_tokens", "output_tokens", "other_tokens", *(name for name in _PARTS if getattr(self, name))]
        return f"Usage({', '.join(f'{name}={getattr(self, name)}' for name in shown)})"
