"""Compiles steps/observing/native when the package is built. Run as a script, it does so in place.

The compiler is the clang in PyPI's ziglang, so that installing needs none on the machine.
"""

import os
import platform
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PACKAGE = "steps/observing"
IN_PLACE = Path(__file__).resolve().parent / PACKAGE
SOURCES = IN_PLACE / "native"
PAGE_SIZES = {"x86_64": 4096, "aarch64": 65536}

SHARED = ["text", "path", "log", "scope", "events", "programs"]
WRAPPERS = ["wrap_open", "wrap_probe", "wrap_change", "wrap_follow", "wrap_list", "wrap_exec", "wrap_shell"]
PRODUCTS = {
    "observer.so": [*SHARED, *WRAPPERS, "loader", "process", "environment", "python_imports"],
    "tracer": [*SHARED, "tracer", "filter", "supervisor", "traced_calls"],
}

COMPILE = [
    *("-std=gnu11", "-Os", "-g0", "-Wall", "-fPIC", "-ffreestanding", "-fvisibility=hidden", "-fno-plt"),
    *("-fno-stack-protector", "-fno-sanitize=all", "-fno-strict-aliasing", "-ffunction-sections"),
    # A thread that is cancelled inside a call unwinds through its wrapper.
    "-fasynchronous-unwind-tables",
]
# Every process of a task loads the library, so it gets just two segments and depends on nothing.
LINK = ["--gc-sections", "--strip-all", "--no-rosegment", "-z", "norelro", "-z", "noexecstack"]
LINK_LIBRARY = ["-shared", "-Bsymbolic", "--no-undefined", "--hash-style=gnu", "--eh-frame-hdr", "-z", "now"]
GLIBC_VERSIONS = "GLIBC_2.2.5 {}; GLIBC_2.15 {}; GLIBC_2.17 {}; GLIBC_2.27 {};"


def is_supported() -> bool:
    return sys.platform == "linux" and platform.machine() in PAGE_SIZES and sys.maxsize > 2**32


def build(folder: Path, machine: str) -> None:
    """Put the products in the folder. Each is replaced at a stroke, as running tasks may have it loaded."""
    with tempfile.TemporaryDirectory() as scratch:
        caches = {"ZIG_GLOBAL_CACHE_DIR": scratch, "ZIG_LOCAL_CACHE_DIR": scratch}

        def zig(*words: str) -> None:
            command = [sys.executable, "-m", "ziglang", *words]
            subprocess.run(command, check=True, cwd=scratch, env={**os.environ, **caches})

        def compile_one(name: str) -> None:
            # The target only chooses the headers, of which just the kernel's are used.
            zig(
                "cc",
                f"--target={machine}-linux-musl",
                *COMPILE,
                "-c",
                f"{SOURCES / name}.c",
                "-o",
                f"{name}.o",
            )

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(compile_one, {name for names in PRODUCTS.values() for name in names}))
        Path(scratch, "versions").write_text(GLIBC_VERSIONS)
        for product, names in PRODUCTS.items():
            kind = [*LINK_LIBRARY, "--version-script=versions"] if product.endswith(".so") else ["-static"]
            pages = ["-z", f"max-page-size={PAGE_SIZES[machine]}", "-z", "separate-loadable-segments"]
            zig("ld.lld", *LINK, *kind, *pages, *(f"{name}.o" for name in names), "-o", product)
            fresh = folder / f"{product}.{os.getpid()}.new"
            shutil.copy(Path(scratch, product), fresh)
            fresh.replace(folder / product)


class ObserverHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if not is_supported():
            return
        machine = platform.machine()
        if version == "editable":
            build(IN_PLACE, machine)
            return
        self._built = tempfile.TemporaryDirectory()
        build(Path(self._built.name), machine)
        for product in PRODUCTS:
            build_data["force_include"][os.path.join(self._built.name, product)] = f"{PACKAGE}/{product}"
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-linux_{machine}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        if hasattr(self, "_built"):
            self._built.cleanup()


if __name__ == "__main__" and is_supported():
    build(IN_PLACE, platform.machine())
