"""Numba kernels that are compiled once per machine and kept in the user's cache folder."""

import hashlib
import os
import subprocess
import sys
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar, cast

import llvmlite.binding
import numba
import numpy as np
import platformdirs
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

from hepaflow.workers.errors import InputError

Function = TypeVar("Function", bound=Callable[..., Any])

signed = cast(Callable[[Any], int], np.int64)
"""Widens a small integer. It also keeps numba from compiling a callee once more for a literal argument."""
unsigned = cast(Callable[[Any], int], np.uint64)
"""An unsigned index spares numba's test for a negative one, which would keep a loop from being vectorised."""


@cache
def _cache_folder(package: Path) -> Path:
    """Name a folder after all of a package's kernels: numba alone misses a change to a callee in another file."""
    digest = hashlib.sha256(f"{package}{sys.version}{numba.__version__}{llvmlite.binding.get_host_cpu_name()}".encode())
    for path in [Path(__file__), *sorted(package.glob("*.py"))]:
        if b"workers.compiled import" in (source := path.read_bytes()) or path.name == "compiled.py":
            digest.update(source + str(path.stat().st_mtime_ns).encode())
    root = os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir("hepaflow")
    folder = Path(root, f"{package.name}-{digest.hexdigest()[:16]}")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            "cache-unwritable",
            f"Compiled kernels cannot be kept in {root}: {error.strerror}.",
            "Set NUMBA_CACHE_DIR to a folder that this user can write to.",
        ) from error
    return folder


def _folder_of(function: Callable[..., Any]) -> Path:
    return _cache_folder(Path(function.__code__.co_filename).parent)


class _Cache(FunctionCache):  # type: ignore[misc]
    def load_overload(self, signature: Any, context: Any) -> Any:
        """Load without importing numba's whole compiler and SciPy first, which would double a command's start."""
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)


def _compile(function: Function, fastmath: set[str] | bool) -> Function:
    # Without the GIL, so that a job's lease is renewed while a kernel runs.
    dispatcher: Any = numba.njit(nogil=True, error_model="numpy", fastmath=fastmath)(function)
    # A cache reads its folder when it is made, so the user's own kernels keep theirs.
    config: Any = numba.config
    theirs, config.CACHE_DIR = config.CACHE_DIR, str(_folder_of(function))
    try:
        dispatcher._cache = _Cache(function)
    finally:
        config.CACHE_DIR = theirs
    return cast(Function, dispatcher)


def kernel(function: Function) -> Function:
    """Compile with IEEE arithmetic in the order written."""
    return _compile(function, fastmath=False)


def summing_kernel(function: Function) -> Function:
    """Compile with leave to reorder sums, which lets them use vector registers. Inputs must be finite."""
    return _compile(function, fastmath={"reassoc", "contract", "nsz", "nnan"})


def compiled_by(what: str, exercise: Callable[[], object]) -> Callable[[], None]:
    """Return a function that makes sure the kernels of `exercise`'s package are compiled.

    The first process on a machine says so and has `exercise` called, which must reach every kernel. Others wait for it.
    """
    return cache(partial(_compile_once, what, exercise))


def _compile_once(what: str, exercise: Callable[[], object]) -> None:
    done = _folder_of(exercise) / "compiled"
    if done.exists():
        return
    from filelock import FileLock

    with FileLock(done.with_name("lock")):
        if not done.exists():
            print(f"Compiling the {what} kernels. This happens once on each machine.", file=sys.stderr, flush=True)
            # In a process of its own: fresh code is linked otherwise than stored code, and differs in the last bit.
            code = f"from {exercise.__module__} import {exercise.__name__} as exercise; exercise()"
            path = os.pathsep.join(entry or "." for entry in sys.path)
            flags = ["-P", *(["-B"] if sys.dont_write_bytecode else [])]
            subprocess.run([sys.executable, *flags, "-c", code], env=os.environ | {"PYTHONPATH": path}, check=True)
            done.touch()
