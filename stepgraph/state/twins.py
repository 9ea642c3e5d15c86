"""Copying a value that is mostly made of the parts of another, of which there is a copy already.

A node that changes one record of thousands returns the others as it got them. Reusing their copies, on the way into
the state and on the way out, makes the step cost little more than the record.
"""

from collections.abc import Callable
from itertools import filterfalse

from stepgraph.data.copying import MAX_DEPTH
from stepgraph.data.kinds import ATOMS, Value
from stepgraph.state.diffing import keys_that_differ

_ABSENT = object()


class Twinning:
    """One such copy in the making. A value's *twin* is a deep copy of it.

    Args:
        convert: Copies a part that is new. It is also given how many containers enclose that part.

    Attributes:
        converted: What `convert` has made.
        dropped: The parts of the old twin that were not reused.
        built: The lists and dicts that were made here, outermost first.
        replaced: Those of the old twin that they stand in for.
    """

    def __init__(self, convert: Callable[[Value, int], Value]) -> None:
        self._convert = convert
        self.converted: list[Value] = []
        self.dropped: list[Value] = []
        self.built: list[Value] = []
        self.replaced: list[Value] = []

    def twin(self, new: Value, old: Value, old_twin: Value, depth: int = 0) -> Value:
        """A twin of `new`. Wherever that holds a part of `old` itself, it holds that part's twin."""
        if new is old:
            return old_twin
        kind = type(new)
        has_plain_places = kind is list or (kind is dict and ATOMS.issuperset(map(type, new)))
        if not (has_plain_places and kind is type(old) is type(old_twin)) or depth >= MAX_DEPTH:
            self.dropped.append(old_twin)
            return self._new_part(new, depth)
        result: Value = kind()
        self.built.append(result)
        self.replaced.append(old_twin)
        if kind is dict:
            self._fill_dict(result, new, old, old_twin, depth + 1)
        else:
            self._fill_list(result, new, old, old_twin, depth + 1)
        return result

    def _new_part(self, part: Value, depth: int) -> Value:
        if type(part) in ATOMS:
            return part
        self.converted.append(self._convert(part, depth))
        return self.converted[-1]

    def _fill_dict(self, result: Value, new: Value, old: Value, old_twin: Value, depth: int) -> None:
        # The entries that are as they were get their twins at C speed.
        result.update(zip(new, map(old_twin.get, new), strict=True))
        for key in keys_that_differ(old, new):
            if key in old:
                result[key] = self.twin(new[key], old[key], old_twin[key], depth)
            else:
                result[key] = self._new_part(new[key], depth)
        self.dropped += map(old_twin.get, filterfalse(new.__contains__, old_twin))

    def _fill_list(self, result: Value, new: Value, old: Value, old_twin: Value, depth: int) -> None:
        # Each twin is used once, so an item that `new` holds twice still gets two.
        unused = dict(zip(map(id, old), old_twin, strict=True))
        for item in new:
            twin = unused.pop(id(item), _ABSENT)
            result.append(self._new_part(item, depth) if twin is _ABSENT else twin)
        self.dropped += unused.values()
