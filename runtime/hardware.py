"""What this machine has, found without loading any inference library."""

import ctypes
import functools
import platform
import re
import sys
from pathlib import Path
from typing import NamedTuple

from slrdeploy.runtime.errors import BackendError


class Gpu(NamedTuple):
    name: str
    cuda: int
    """The newest CUDA that the driver supports, as 13000 for 13.0."""


@functools.cache
def gpu() -> Gpu | None:
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None
    name, version = ctypes.create_string_buffer(256), ctypes.c_int()
    if driver.cuInit(0) or driver.cuDeviceGetName(name, 256, 0) or driver.cuDriverGetVersion(ctypes.byref(version)):
        return None
    return Gpu(name.value.decode(), version.value)


def require_gpu() -> Gpu:
    if (found := gpu()) is None:
        raise BackendError("found no NVIDIA GPU with a working driver: install the driver, and check `nvidia-smi`")
    return found


@functools.cache
def _cpuinfo(field: str) -> str:
    path = Path("/proc/cpuinfo")
    found = re.search(rf"^{field}\s*: (.*)$", path.read_text(), re.MULTILINE) if path.exists() else None
    return found[1] if found else ""


def cpu_features() -> list[str]:
    """Those instruction sets that decide the speed of convolutions."""
    wanted = ("avx2", "avx512f", "avx_vnni", "avx512_vnni", "avx512_bf16", "amx_int8", "amx_bf16")
    return [feature for feature in wanted if feature in _cpuinfo("flags").split()]


def has_vnni() -> bool:
    return any("vnni" in feature for feature in cpu_features())


def has_bf16() -> bool:
    return any("bf16" in feature for feature in cpu_features())


def cpu() -> str:
    name = _cpuinfo("model name") or platform.processor() or platform.machine()
    return f"{name} ({', '.join(cpu_features())})" if cpu_features() else name
