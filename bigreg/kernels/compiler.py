"""The decorator that makes a function a kernel, and the types of a kernel's arguments.

A kernel has one signature, which its annotations give. It checks no index, so its caller checks the
shapes and the codes. numba renews a cached kernel only when its own file changes, so a kernel calls
no others than those of its file, of `columns` and of `lanes`.
"""

import pickle
import sys
import threading
import time
from collections.abc import Callable
from functools import cache, partial, update_wrapper
from typing import Annotated, Any, NamedTuple, TypeAlias, TypeVar, cast, get_args

import numpy as np

from bigreg.lazy import cached_property

F = TypeVar("F", bound=Callable[..., Any])


class Array(NamedTuple):
    """The type of a C-ordered array. One that is only read may be read-only, as Arrow's are."""

    dtype: str
    ndim: int = 1
    written: bool = False


Vector: TypeAlias = Annotated[np.ndarray, Array("float64")]
Table: TypeAlias = Annotated[np.ndarray, Array("float64", 2)]
Cube: TypeAlias = Annotated[np.ndarray, Array("float64", 3)]
IntegerTable: TypeAlias = Annotated[np.ndarray, Array("int64", 2)]
Integers: TypeAlias = Annotated[np.ndarray, Array("int64")]
OutVector: TypeAlias = Annotated[np.ndarray, Array("float64", written=True)]
OutTable: TypeAlias = Annotated[np.ndarray, Array("float64", 2, written=True)]
OutCube: TypeAlias = Annotated[np.ndarray, Array("float64", 3, written=True)]
OutIntegers: TypeAlias = Annotated[np.ndarray, Array("int64", written=True)]
Address: TypeAlias = Annotated[int, "voidptr"]

_SCALARS = {int: "int64", float: "float64", bool: "boolean"}
_SHORT_LOOP = 50_000  # Numbers in the arguments of a call that may be interpreted.
_INTERPRETED_SECONDS = 0.2  # In all. Loading numba takes twice as long, and compiling far longer.
_lock = threading.RLock()


def kernel(function: F) -> F:
    """Compile `function` when it is first called, from Python or from a kernel. Its arithmetic is strict."""
    return cast(F, _Kernel(function, False))


def loop_kernel(function: F) -> F:
    """A kernel that Python interprets while its work is slight, so that small data needs no numba.

    Its arithmetic is strict, and so gives the same bits either way.
    """
    return cast(F, _LoopKernel(function, False))


def inner_kernel(function: F) -> F:
    """A function for kernels to call, which is compiled or interpreted as its caller is."""
    return cast(F, _InnerKernel(function, False))


def summing_kernel(function: F) -> F:
    """A kernel whose sums may be reordered and fused, so that they are vectorised. NaN still spreads."""
    return cast(F, _Kernel(function, {"reassoc", "contract"}))


class _Kernel:
    def __init__(self, function: Callable[..., Any], fastmath: set[str] | bool) -> None:
        update_wrapper(self, function)
        self._function, self._fastmath = function, fastmath
        self._compiled: Any = None

    def __call__(self, *arguments: Any) -> Any:
        return (self._compiled or self._load())(*arguments)

    @property
    def _numba_type_(self) -> Any:
        """What numba takes this for, when another kernel calls it."""
        return self._load()._numba_type_

    def _load(self) -> Any:
        with _lock:
            is_inner = isinstance(self, _InnerKernel)
            self._compiled = self._compiled or _compile(self._function, self._fastmath, is_inner)
        return self._compiled


class _InnerKernel(_Kernel):
    def __call__(self, *arguments: Any) -> Any:
        return self._function(*arguments)


class _LoopKernel(_Kernel):
    spent = 0.0

    def __call__(self, *arguments: Any) -> Any:
        if self._compiled or _LoopKernel.spent > _INTERPRETED_SECONDS:
            return super().__call__(*arguments)
        # Tables that are written may be mostly spare room.
        hints = self._function.__annotations__.values()
        read = (own for own, hint in zip(arguments, hints, strict=False) if not _is_written(hint))
        if sum(map(np.size, read)) > _SHORT_LOOP:
            return super().__call__(*arguments)
        started = time.thread_time()
        with np.errstate(all="ignore"):
            result = self._function(*arguments)
        _LoopKernel.spent += time.thread_time() - started
        return result


def _is_written(hint: Any) -> bool:
    return any(isinstance(own, Array) and own.written for own in get_args(hint))


class Intrinsic:
    """A function for kernels. From the types of its arguments, `typed` gives numba its signature and code."""

    def __init__(self, typed: Callable[..., Any], interpreted: Callable[..., Any]) -> None:
        self._typed, self._interpreted = typed, interpreted

    def __call__(self, *arguments: Any) -> Any:
        return self._interpreted(*arguments)

    @cached_property
    def _numba_type_(self) -> Any:
        from numba.core.registry import cpu_target
        from numba.extending import intrinsic

        self._intrinsic = intrinsic(self._typed)
        cpu_target.typing_context.refresh()
        return cpu_target.typing_context.resolve_value_type(self._intrinsic)


def _typed_prefetch(context: Any, address: Any) -> Any:
    from llvmlite import ir
    from numba import types

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer, word = ir.PointerType(ir.IntType(8)), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer, word, word, word])
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
        # To be read, into every level of the cache of data.
        builder.call(function, [builder.inttoptr(arguments[0], pointer), word(0), word(3), word(1)])

    return types.void(types.int64), generate


@partial(Intrinsic, _typed_prefetch)
def prefetch(address: int) -> None:
    """Inside a kernel, ask for a line of memory without waiting. Any address will do."""


def _compile(function: Callable[..., Any], fastmath: set[str] | bool, is_inner: bool) -> Any:
    import numba
    from numba.core import event

    class Announcer(event.Listener):
        def on_start(self, started: Any) -> None:
            _announce()

        def on_end(self, ended: Any) -> None:
            pass

    signature = tuple(_type(hint) for name, hint in function.__annotations__.items() if name != "return")
    jit = partial(numba.njit, [signature], nogil=True, fastmath=fastmath, error_model="numpy")
    jit = partial(jit, no_cfunc_wrapper=True, no_cpython_wrapper=is_inner)  # Unused entries take time too.
    with event.install_listener("numba:compile", Announcer()):
        try:
            # numba's cache does not tell code with bounds checks from code without.
            return jit(cache=not vars(numba.config)["BOUNDSCHECK"])(function)
        except (RuntimeError, OSError, EOFError, pickle.UnpicklingError):
            # No folder can hold the cache, or it is full or damaged.
            return jit()(function)


def _type(hint: Any) -> Any:
    from numba import types

    match _SCALARS.get(hint) or hint.__metadata__[0]:
        case Array(dtype, ndim, written):
            return types.Array(vars(types)[dtype], ndim, "C", readonly=not written)
        case name:
            return vars(types)[name]


@cache
def _announce() -> None:
    if sys.stderr is not None and sys.stderr.isatty():
        print("\rCompiling for this processor, which takes a few seconds the first time.", file=sys.stderr)
