"""The just-in-time compiler: LLVM IR to machine code for this processor, loaded into this process.

The small code model needs code and constants within 2 GB of each other. JITLink, used on Linux, puts them in
one block. The older RuntimeDyld maps each apart, and would abort with a large array between them. It is used
elsewhere, as llvmlite has no JITLink on Windows, and so with the large code model, which reaches any address.
"""

import ctypes
import os
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from itertools import count
from typing import Any, NamedTuple

import llvmlite
import llvmlite.binding as llvm

from symbcpd.kernels.ir.primitives import LIBRARY
from symbcpd.kernels.llvm.cache import cached

# A call through this releases the global interpreter lock.
SIGNATURE = ctypes.CFUNCTYPE(None, ctypes.c_char_p)
NONE, LIGHT, FULL = range(3)
"""Levels of optimisation. LIGHT only puts variables in registers, before the full code generator."""
_ON_WINDOWS = sys.platform == "win32"
_USES_JITLINK = sys.platform == "linux"
_RELOCATION, _CODE_MODEL = ("pic", "small") if _USES_JITLINK else ("static", "large")
# Past this many lines, LLVM's full optimiser would triple the wait, to gain a tenth at most.
_LONG = 4_500
_QUICK_CODE = {"disable-cgp": True, "disable-lsr": True, "disable-post-ra": True}
# LLVM's scheduler saves registers by finishing one chain of operations before it starts the next. That undoes
# the interleaving that keeps the processor busy.
_IN_WRITTEN_ORDER = {"enable-misched": False}
_serial = count()

_lock = threading.Lock()
if hasattr(os, "register_at_fork"):  # a child must not inherit LLVM in the middle of a job
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


@dataclass(frozen=True)
class Processor:
    triple: str
    name: str
    features: str

    @property
    def width(self) -> int:
        """The floats in one vector register. Every 64-bit processor that NumPy supports has at least two."""
        features = self.features.split(",")
        return 8 if "+avx512f" in features else 4 if "+avx" in features else 2

    @property
    def fuses(self) -> bool:
        """Whether it has a fused multiply-add."""
        return "+fma" in self.features.split(",") or not self.triple.startswith("x86")

    @property
    def divides_quickly(self) -> bool:
        """Whether a vector's division takes about five cycles, as AMD's do. Intel's take 8 to 16."""
        return self.name.startswith("znver")


@cache
def host() -> Processor:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # the system does not tell; the processor's name implies them
        features = ""
    # RuntimeDyld aborts on the relocations of COFF objects. ELF ones keep Windows' calling convention.
    triple = llvm.get_process_triple() + "-elf" * _ON_WINDOWS
    return Processor(triple, llvm.get_host_cpu_name(), features)


class LoadedKernel(NamedTuple):
    prelude: Any
    body: Any
    handle: Any
    """The code is unmapped when this is freed."""


def load(source: str, processor: Processor, optimised: bool = True) -> LoadedKernel:
    """Compile and link the `prelude` and `body` of a program."""
    handle = link(source, processor, ("prelude", "body"), FULL if optimised else NONE)
    return LoadedKernel(SIGNATURE(handle["prelude"]), SIGNATURE(handle["body"]), handle)


def link(
    source: str,
    processor: Processor,
    exports: Sequence[str],
    level: int = FULL,
    imports: Mapping[str, int | None] = {},
) -> Any:
    """The address of each of the `exports` by its name. The code is unmapped when this is freed.

    LLVM cannot be stopped, so the thread that gets Ctrl-C only waits for it.
    """
    job = partial(_link, source, processor, exports, level, imports)
    if threading.current_thread() is not threading.main_thread():
        return job()
    pool = ThreadPoolExecutor(1)
    loading = pool.submit(job)
    pool.shutdown(wait=False)
    while wait([loading], timeout=0.1).not_done:  # on Windows, Ctrl-C does not end a wait
        pass
    pool.shutdown()  # so that no thread is left when the process forks
    return loading.result()


def _link(source: str, processor: Processor, exports: Sequence[str], level: int, imports: Mapping) -> Any:
    with _lock:
        key = f"{llvmlite.__version__}\n{level}\n{_RELOCATION} {_CODE_MODEL}\n{processor}\n{source}"
        code = cached(key, lambda: compile_source(source, processor, level))
        builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        for name, address in {**_c_functions(), **imports}.items():
            builder.import_symbol(name, address)
        for name in exports:
            builder.export_symbol(name)
        return builder.link(_linker(), f"kernel{next(_serial)}")


@cache
def _linker() -> Any:
    return llvm.create_lljit_compiler(use_jit_link=_USES_JITLINK)


@cache
def _c_functions() -> dict[str, int | None]:
    """On Windows, the addresses of the C runtime's functions. Many DLLs export the same names."""
    if not _ON_WINDOWS:
        return {}
    runtime = ctypes.CDLL("ucrtbase")
    return {
        name: ctypes.cast(runtime[name], ctypes.c_void_p).value
        for name in (*LIBRARY, "fma", "memset", "memcpy")
    }


def compile_source(source: str, processor: Processor, level: int = FULL) -> bytes:
    """The object code for a module of LLVM IR."""
    machine = llvm.Target.from_triple(processor.triple).create_target_machine(
        processor.name, processor.features, opt=level and FULL, reloc=_RELOCATION, codemodel=_CODE_MODEL
    )
    with llvm.create_context() as context, llvm.parse_assembly(source, context) as module:
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        if not level:
            return machine.emit_object(module)
        options = llvm.create_pipeline_tuning_options(FULL)
        # The loop form is already unrolled and in vectors.
        options.loop_unrolling = options.loop_vectorization = options.loop_interleaving = False
        builder = llvm.create_pass_builder(machine, options)
        is_long = level == LIGHT or source.count("\n") >= _LONG
        passes = llvm.create_new_module_pass_manager() if is_long else builder.getModulePassManager()
        if is_long:
            passes.add_sroa_pass()
            passes.add_dead_code_elimination_pass()
        passes.run(module, builder)
        # llvmlite's own finaliser for a pass manager frees nothing, which leaks 200 kB a kernel.
        llvm.newpassmanagers.NewPassManager._dispose(passes)
        passes.detach()
        with _switched(_IN_WRITTEN_ORDER | (_QUICK_CODE if is_long else {})):
            return machine.emit_object(module)


@contextmanager
def _switched(options: dict[str, bool]) -> Iterator[None]:
    """With these options changed from their defaults. LLVM has them only for the whole process."""
    for name, value in options.items():
        llvm.set_option("", f"-{name}={int(value)}")
    try:
        yield
    finally:
        for name, value in options.items():
            llvm.set_option("", f"-{name}={int(not value)}")
