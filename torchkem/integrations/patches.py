"""Sending the calls of other libraries' public names through handlers, and undoing that."""

import copy
import functools
import inspect
import sys
import threading
import types
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from importlib.machinery import ModuleSpec
from typing import Any

from torchkem.processes import PerProcess

Handler = Callable[..., Any]  # takes the original, and then the call's own arguments
Table = Mapping[str, Mapping[str, Handler]]  # by module, and then by "name" or "Class.method"


class Patches:
    """Holds from `install` to the matching `remove`. As a finder in `sys.meta_path`, it sees later imports too."""

    def __init__(self, table: Table) -> None:
        self._table, self._lock, self._users = table, PerProcess(threading.RLock), 0
        self._undo, self._patched = ExitStack(), set[types.ModuleType]()

    def install(self) -> None:
        with self._lock():
            self._users += 1
            if self._users == 1:
                sys.meta_path.insert(0, self)
                self._undo.callback(sys.meta_path.remove, self)
            try:
                for name in self._table.keys() & sys.modules.keys():
                    self._patch(name, sys.modules[name])
            except BaseException:
                self.remove()
                raise

    def remove(self) -> None:
        with self._lock():
            self._users -= 1
            if not self._users:
                self._patched.clear()
                self._undo.close()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self._table:
            return None
        others = (finder for finder in sys.meta_path if not isinstance(finder, Patches))
        if spec := next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None):
            loader: Any = spec.loader

            def exec_module(module: types.ModuleType) -> None:
                module.__loader__ = spec.loader = loader
                loader.exec_module(module)
                self._patch(name, module)

            spec.loader = copy.copy(loader)  # which may serve other modules too
            vars(spec.loader)["exec_module"] = exec_module
        return spec

    def _patch(self, module_name: str, module: types.ModuleType | None) -> None:
        with self._lock():
            if self._users and module is not None and module not in self._patched:
                self._patched.add(module)
                for name, handler in self._table[module_name].items():
                    class_name, _, name = name.rpartition(".")
                    owner = getattr(module, class_name, None) if class_name else module
                    if hasattr(owner, name):  # another version may lack this route
                        self._undo.callback(_divert(owner, name, handler))


def _divert(owner: Any, name: str, handler: Handler) -> Callable[[], None]:
    """Returns what undoes it."""
    original = getattr(owner, name)
    if isinstance(owner, type):

        @functools.wraps(original)
        def method(*args: Any, **kwargs: Any) -> Any:
            return handler(original, *args, **kwargs)

        setattr(owner, name, method)
        return lambda: setattr(owner, name, original)
    if inspect.isfunction(function := inspect.unwrap(original)) and not function.__closure__:
        return _replace_code(function, handler)
    stand_in = _StandIn(name, (), {"__wrapped__": original, "handler": staticmethod(handler)})
    _rebind(original, stand_in)
    return lambda: _rebind(stand_in, original)


def _forward(*args: Any, _torchkem_handler: Handler, **kwargs: Any) -> Any:
    return _torchkem_handler(*args, **kwargs)


def _replace_code(function: types.FunctionType, handler: Handler) -> Callable[[], None]:
    """The function stays the same object, so this reaches every reference to it: in a local, a partial, a default."""
    code, defaults = function.__code__, function.__kwdefaults__
    original = types.FunctionType(code, function.__globals__, function.__name__, function.__defaults__)
    original.__kwdefaults__, original.__annotations__ = defaults, function.__annotations__
    vars(function)["__wrapped__"] = original  # for inspect.signature
    function.__kwdefaults__ = (defaults or {}) | {"_torchkem_handler": functools.partial(handler, original)}
    function.__code__ = _forward.__code__

    def undo() -> None:
        function.__code__, function.__kwdefaults__ = code, defaults
        del vars(function)["__wrapped__"]

    return undo


class _StandIn(type):
    """For what has no code to replace, such as a native class."""

    __wrapped__: Any
    handler: Handler

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        return cls.handler(cls.__wrapped__, *args, **kwargs)

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, cls.__wrapped__)


def _rebind(old: object, new: object) -> None:
    """In every module that has imported it, under any name."""
    for module in list(sys.modules.values()):
        if issubclass(type(module), types.ModuleType):
            names = object.__getattribute__(module, "__dict__")  # which does not wake a lazy module
            if id(old) in map(id, list(names.values())):
                names.update({name: new for name, value in list(names.items()) if value is old})
