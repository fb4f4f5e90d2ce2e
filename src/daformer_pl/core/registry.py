"""Parts by name: ours, and those that a user's plugin adds. Settings and checkpoints hold only the names."""

from collections.abc import Callable, Iterator, Mapping

from daformer_pl.core.errors import UserError, unknown_choice

PLUGIN_HINT = "If a plugin provides it, pass plugins=[FILE.py], or in Python import that file first."


class Registry[T](Mapping[str, T]):
    def __init__(self, kind: str, parts: Mapping[str, T] | None = None) -> None:
        self.kind, self._parts = kind, dict(parts or {})

    def __getitem__(self, name: str) -> T:
        return self._parts[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._parts)

    def __len__(self) -> int:
        return len(self._parts)

    def named(self, name: str) -> T:
        if name not in self:
            raise UserError(f"{unknown_choice(self.kind, name, self)} {PLUGIN_HINT}")
        return self[name]

    def add(self, name: str, part: T) -> T:
        """A definition that is run again, as in a notebook, replaces its earlier self. Nothing else is replaced."""
        if name in self and _origin(self[name]) != _origin(part):
            raise UserError(f"There is already a {self.kind} named {name!r}. Register yours under another name.")
        self._parts[name] = part
        return part

    def register(self, name: str) -> Callable[[T], T]:
        """As a decorator."""
        if not isinstance(name, str):
            raise UserError(f'Give the {self.kind} a name, as in @register_{self.kind}("NAME").')
        return lambda part: self.add(name, part)


def _origin(part: object) -> object:
    return (part.__module__, part.__qualname__) if hasattr(part, "__qualname__") else part
