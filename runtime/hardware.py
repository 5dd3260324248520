"""What this machine has, and how much of it a model may use."""

import ctypes
import functools
import os
import platform
import re
import sys
from dataclasses import dataclass, field
from typing import NamedTuple

import archspec.cpu.detect
import cv2

from slrdeploy.runtime.errors import BackendError, UserError


class Gpu(NamedTuple):
    name: str
    cuda: int
    """The newest CUDA that the driver supports, as 13000 for 13.0."""
    capability: tuple[int, int] = (8, 0)


@functools.cache
def gpu(number: int = 0) -> Gpu | None:
    """Asked of the driver itself, so that no inference library is loaded."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None
    name = ctypes.create_string_buffer(256)
    device, version, major, minor = (ctypes.c_int() for _ in range(4))
    failed = (
        driver.cuInit(0)
        or driver.cuDeviceGet(ctypes.byref(device), number)
        or driver.cuDeviceGetName(name, len(name), device)
        or driver.cuDeviceComputeCapability(ctypes.byref(major), ctypes.byref(minor), device)
        or driver.cuDriverGetVersion(ctypes.byref(version))
    )
    return None if failed else Gpu(name.value.decode(), version.value, (major.value, minor.value))


def require_gpu(number: int = 0) -> Gpu:
    if found := gpu(number):
        return found
    if gpu():
        raise BackendError(f"there is no GPU cuda:{number}: `nvidia-smi` lists this machine's, from 0")
    raise BackendError("found no NVIDIA GPU with a working driver: install the driver, and check `nvidia-smi`")


@functools.cache
def cpu_features() -> list[str]:
    """Those instruction sets that decide the speed of convolutions."""
    wanted = ("avx2", "avx512f", "avx_vnni", "avx512_vnni", "avx512_bf16", "amx_int8", "amx_bf16")
    # `archspec.cpu.host` would round a virtual machine down to a generic processor, without VNNI.
    present = archspec.cpu.detect.detected_info().features
    return [feature for feature in wanted if feature in present]


def has_vnni() -> bool:
    return any("vnni" in feature for feature in cpu_features())


def has_bf16() -> bool:
    return any("bf16" in feature for feature in cpu_features())


@functools.cache
def cpu() -> str:
    name = archspec.cpu.brand_string() or platform.machine()
    return f"{name} ({', '.join(cpu_features())})" if cpu_features() else name


def usable_cores() -> int:
    """The cores that this process may use, or as many as `SLRDEPLOY_THREADS` says."""
    if (setting := os.environ.get("SLRDEPLOY_THREADS", "")).isdecimal():
        return max(int(setting), 1)
    return cv2.getNumberOfCPUs()  # It heeds the affinity mask and a container's quota.


@dataclass(frozen=True)
class Resources:
    """Where a model may run."""

    device: str = "auto"
    threads: int = field(default_factory=usable_cores)

    def __post_init__(self) -> None:
        if not re.fullmatch(r"auto|cpu|cuda(:\d{1,3})?", str(self.device)):
            raise UserError(
                f"the device must be auto, cpu, cuda, or cuda:N for the GPU numbered N, not {self.device!r}"
            )
        if not isinstance(self.threads, int) or not 1 <= self.threads <= 1024:
            raise UserError(f"threads must be 1 to 1024, not {self.threads!r}")

    @property
    def gpu_number(self) -> int:
        return int(str(self.device).partition(":")[2] or 0)

    def allows(self, target: str) -> bool:
        """Whether a back end for that target, "cpu" or "gpu", may run."""
        return self.device == "auto" or (self.device == "cpu") == (target == "cpu")
