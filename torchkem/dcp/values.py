"""Items that are not tensors. A planner's own methods pickle them, so they are taken from and put in its state."""

from collections.abc import Mapping
from typing import Any

from torch.distributed.checkpoint.default_planner import DefaultLoadPlanner, DefaultSavePlanner
from torch.distributed.checkpoint.planner import LoadPlanner, ReadItem, SavePlanner, WriteItem

from torchkem.errors import quoted


def get_value(planner: SavePlanner, item: WriteItem) -> object:
    """In place of `resolve_data`."""
    if not isinstance(planner, DefaultSavePlanner):
        raise TypeError(
            f"{quoted(item.index.fqn)} is not a tensor, so saving it takes a subclass of DefaultSavePlanner."
        )
    return planner.lookup_object(item.index)


class ValueSetter:
    """In place of `load_bytes`."""

    def __init__(self, planner: LoadPlanner) -> None:
        self._planner = planner
        self._keys: dict[int, dict[str, Any]] = {}  # by a dict's id, and then by their text

    def __call__(self, item: ReadItem, value: object) -> None:
        planner, name = self._planner, item.dest_index.fqn
        if not isinstance(planner, DefaultLoadPlanner):
            raise TypeError(f"{quoted(name)} is not a tensor, so loading it takes a subclass of DefaultLoadPlanner.")
        container: Any = planner.original_state_dict if planner.flatten_state_dict else planner.state_dict
        try:
            *steps, last = planner.mappings[name] if planner.flatten_state_dict else [name]
            for step in steps:
                container = container[self._key(container, step)]
            key = self._key(container, last)
        except LookupError:
            raise TypeError(
                f"{quoted(name)} is not a tensor, so loading it takes a planner that does not rename it."
            ) from None
        container[key] = value

    def _key(self, container: object, step: str | int) -> Any:
        """A path holds a dict's keys as text, also the ints of an optimizer's or a scheduler's state."""
        if not isinstance(container, Mapping):
            return step
        if id(container) not in self._keys:
            self._keys[id(container)] = {str(key): key for key in container}
        return self._keys[id(container)][str(step)]
