"""How kernels are compiled and cached.

Kernels release the GIL and allocate nothing: Python hands them their outputs and scratch space.
That lets them run without reference counts, which would otherwise cost more than a small node.
"""

import contextlib
import functools
import gc
import hashlib
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from llvmlite import binding as llvm
from numba.core.caching import FunctionCache, NullCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

# Checking bounds turns pointers back into arrays, which do need their references counted.
_OPTIONS = {
    "error_model": "numpy",
    "_nrt": bool(numba.config.BOUNDSCHECK),
    "no_cfunc_wrapper": True,
}
_IDLE_PASSES = {"inline_closure_likes", "nopython_rewrites"}


def kernel(function: Function, compiler: Any = Compiler) -> Function:
    """Compile an entry point on first use, and keep the result for later processes."""
    dispatcher = numba.njit(nogil=True, pipeline_class=compiler, **_OPTIONS)(function)
    dispatcher._cache = _CachePerSignature(function)
    return cast(Function, dispatcher)


def kernel_as_written(function: Function) -> Function:
    """Like `kernel`, but with no loop unrolled or vectorised.

    Where loops are short or already use lanes, that compiles in half the time and runs faster.
    """
    return kernel(function, _PlainCompiler)


def inline(function: Function) -> Function:
    """Compile a helper into the kernels that call it. It is not for calling from Python."""
    register = register_jitable(forceinline=True, pipeline_class=_HelperCompiler, **_OPTIONS)
    return cast(Function, register(function))


def intrinsic(typer: Callable[..., Any], *, prefer_literal: bool = False) -> Callable[..., Any]:
    """Define a function for kernels by the LLVM instructions that it emits."""
    return cast(Callable[..., Any], numba.extending.intrinsic(prefer_literal=prefer_literal)(typer))


class _QuickCompiler(Compiler):
    """Leaves out Numba's passes for closures and array expressions, which kernels lack."""

    def define_pipelines(self) -> Any:
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [each for each in pipeline.passes if each[0].name() not in _IDLE_PASSES]
        pipeline.finalize()
        return [pipeline]


class _PlainCompiler(_QuickCompiler):
    def compile_extra(self, func: Any) -> Any:
        self.state.library = _AsWritten(self.state.targetctx.codegen(), func.__qualname__)
        self.state.library.enable_object_caching()
        was_collecting = gc.isenabled()
        gc.disable()  # looking for cycles would take a tenth of the time
        try:
            return super().compile_extra(func)
        finally:
            if was_collecting:
                gc.enable()


class _HelperCompiler(_QuickCompiler):
    def compile_extra(self, func: Any) -> Any:
        self.state.library = _ForInlining(self.state.targetctx.codegen(), func.__qualname__)
        return super().compile_extra(func)


class _AsWritten(JITCodeLibrary):
    """Optimises once, lightly, when all helpers are linked in."""

    def _optimize_functions(self, ll_module: Any) -> None:
        ll_module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        options = llvm.create_pipeline_tuning_options(speed_level=1)
        options.loop_unrolling = options.loop_vectorization = options.slp_vectorization = False
        passes = llvm.create_pass_builder(self._codegen._tm, options)
        passes.getModulePassManager().run(self._final_module, passes)


class _ForInlining(_AsWritten):
    """Skips the machine code that Numba would make of each helper, with all that it calls."""

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if not function.is_declaration and function.linkage.name == "external":
                function.linkage = "available_externally"


class _CachePerSignature(NullCache):
    """Numba's cache, with one file for each signature and each state of the engine's sources.

    Numba's own shares an index among signatures, which processes that compile at the same time
    can corrupt, and it overlooks changes to a callee in another file.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        with contextlib.suppress(OSError, RuntimeError):  # nowhere to write: run uncached
            return self._cache(sig, target_context.codegen()).load_overload(sig, target_context)
        return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        with contextlib.suppress(OSError, RuntimeError):
            self._cache(sig, cres.codegen).save_overload(sig, cres)

    def _cache(self, sig: Any, codegen: Any) -> Any:
        key = (_sources(), str(sig), codegen.magic_tuple(), numba.config.BOUNDSCHECK)
        digest = hashlib.sha256(repr(key).encode()).hexdigest()[:16]
        twin = types.FunctionType(self._function.__code__, self._function.__globals__)
        twin.__qualname__ = f"{self._function.__qualname__}_{digest}"
        return FunctionCache(twin)


@functools.cache
def _sources() -> str:
    files = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
