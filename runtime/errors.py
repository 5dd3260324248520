"""Faults that the user can mend, as opposed to faults in this package."""

import importlib.util
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class UserError(Exception):
    """Bad input or a missing prerequisite. The message names the cause and, where known, the remedy."""


class BackendError(UserError):
    """A back end cannot run here, or gave a wrong answer."""


def install_line(extra: str) -> str:
    return f'run `pip install ".[{extra}]"` in the slrdeploy checkout'


def require(extra: str, *modules: str) -> None:
    """Fail with the install line unless all of an extra's modules are present."""
    for module in modules:
        if importlib.util.find_spec(module) is None:
            raise BackendError(f"{module} is not installed: {install_line(extra)}")


def require_torch() -> None:
    require("export", "torch", "timm", "onnx", "onnxscript")


def describe(error: "ValidationError") -> str:
    """One line that names each bad field."""
    problems = []
    for item in error.errors()[:10]:
        message = "unknown key" if item["type"] == "extra_forbidden" else item["msg"]
        problems.append(": ".join(filter(None, [".".join(map(str, item["loc"])), message])))
    return "; ".join(problems)


_ESCAPES = {code: f"\\x{code:02x}" for code in (*range(9), *range(11, 32), *range(127, 160))}


def one_line(text: object) -> str:
    """As `printable`, for a name that must stay within one field of one line."""
    return printable(text).replace("\t", r"\t").replace("\n", r"\n")


def printable(text: object) -> str:
    """Text whose control characters, other than tabs and line ends, cannot drive a terminal."""
    return str(text).translate(_ESCAPES)
