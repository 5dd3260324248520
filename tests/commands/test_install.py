"""The package as users get it: from a wheel or a git URL, outside the checkout."""

import ast
import os
import re
import shlex
import shutil
import site
import subprocess
import sys
from pathlib import Path

import pytest
from support import SENTENCE

from slrdeploy.benchmarks.serving.process import running
from slrdeploy.commands.doctor import install_faults
from slrdeploy.runtime.hardware import Gpu

ROOT = Path(__file__).parents[2]
LAYERS = ["slrdeploy", "benchmarks", "export", "training", "runtime"]
HEAVY = re.compile(
    r"(torch|timm|onnx[-_.]|onnx$|onnxscript|openvino|tensorrt|ray|__editable__|slrdeploy)", re.IGNORECASE
)


def test_imports_run_one_way_and_the_runtime_names_no_torch():
    for rank, layer in enumerate(LAYERS):
        for file in (ROOT / layer).rglob("*.py"):
            for node in ast.walk(ast.parse(file.read_text())):
                names = [alias.name for alias in node.names] if isinstance(node, ast.Import | ast.ImportFrom) else []
                for name in [f"{node.module}.{each}" for each in names] if isinstance(node, ast.ImportFrom) else names:
                    top, second, *_ = [*name.split("."), ""]
                    assert top != "slrdeploy" or LAYERS.index(second if second in LAYERS else top) >= rank, (file, name)
                    assert layer != "runtime" or top not in ("torch", "timm", "onnx"), (file, name)


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """Runs the wheel's command in a folder of the user's, with every library or with only the bare install's."""
    folder = tmp_path_factory.mktemp("wheel")
    shutil.copytree(
        ROOT, folder / "source", ignore=shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__", "/demo")
    )
    pip = [sys.executable, "-m", "pip", "-q"]
    subprocess.run([*pip, "wheel", "--no-deps", "--no-build-isolation", "-w", folder, folder / "source"], check=True)
    subprocess.run([*pip, "install", "--no-deps", "--target", folder / "site", *folder.glob("*.whl")], check=True)
    assert {path.name.split("-")[0] for path in (folder / "site").iterdir()} == {"bin", "slrdeploy"}
    git = ["git", "-C", folder / "source", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    shutil.copy(ROOT / ".gitignore", folder / "source")
    for step in (["init", "-q"], ["add", "."], ["commit", "-qm", "All"]):
        subprocess.run([*git, *step], check=True)
    url = f"git+{(folder / 'source').as_uri()}"
    subprocess.run([*pip, "install", "--no-deps", "--no-build-isolation", "--target", folder / "git", url], check=True)
    from_wheel, from_git = (
        {p.relative_to(folder / s) for p in (folder / s / "slrdeploy").rglob("*")} for s in ("site", "git")
    )
    assert from_git == from_wheel
    libraries = Path(site.getsitepackages()[0])
    (folder / "bare").mkdir()
    for path in libraries.iterdir():
        if not HEAVY.match(path.name):
            (folder / "bare" / path.name).symlink_to(path)
    # An environment with no packages of its own, so that the editable install is out of sight.
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "venv"], check=True)
    for name in ("training", "runtime", "export"):
        (folder / "work" / name).mkdir(parents=True)
        (folder / "work" / name / "__init__.py").write_text("raise SystemExit('the user\\'s own package')")

    def search_path(source, bare):
        return os.pathsep.join([str(folder / source), str(folder / "bare" if bare else libraries)])

    def serving(source, *command):
        """With no torch. The command is one that ends with the arguments of `serve`."""
        inside = ["env", "-C", folder / "work", f"PYTHONPATH={search_path(source, bare=True)}"]
        return running(command=[*inside, *command])

    def run(*arguments, bare=False, prefix=()):
        path = search_path("site", bare)
        quiet = (
            "CI",
            "ORT_DISABLE_TELEMETRY",
            "HF_HUB_DISABLE_TELEMETRY",
            "OMP_NUM_THREADS",
        )  # Libraries behave in CI.
        environment = {key: value for key, value in os.environ.items() if key not in quiet}
        command = [*prefix, folder / "venv/bin/python", "-m", "slrdeploy", *arguments]
        extra = {"PYTHONPATH": path, "HOME": str(folder / "home"), "USER": "user"}
        return subprocess.run(command, cwd=folder / "work", env=environment | extra, capture_output=True, text=True)

    run.serving, run.python = serving, folder / "venv/bin/python"
    return run


def test_a_bare_install_infers_and_benches_with_no_torch(installed, demo):
    assert installed("infer", demo / "video.mp4", "-m", demo / "exported", bare=True).stdout == SENTENCE + "\n"
    bench = installed("bench", "-m", demo / "exported", "--seconds", "0", bare=True)
    assert "onnx-cpu" in bench.stdout
    assert "No PyTorch baselines: torch is not installed" in bench.stdout
    export = installed("export", "ckpt.pt", bare=True)
    assert export.returncode == 1
    assert 'pip install ".[export]"' in export.stderr


@pytest.mark.parametrize("source", ["site", "git"])
def test_an_installed_server_shows_its_page_and_answers_with_no_torch(installed, demo, source):
    with installed.serving(source, installed.python, "-m", "slrdeploy", "serve", "-m", demo / "exported") as server:
        assert "Turn on the camera" in server.ask("/").text
        for file in (ROOT / "slrdeploy/server/static").iterdir():
            assert server.ask(f"/static/{file.name}").text == file.read_text(encoding="utf-8")
        assert server.ask("/v1/recognize?format=text", (demo / "video.mp4").read_bytes()).text == SENTENCE + "\n"


@pytest.mark.skipif(not shutil.which("strace"), reason="strace is not installed")
def test_the_demo_is_right_and_export_infer_and_bench_open_no_network_connection(installed, tmp_path):
    tracer = ["strace", "-f", "--seccomp-bpf", "-qq", "-e", "trace=socket,connect,execve", "-o", tmp_path / "trace"]
    demo = installed("demo", prefix=tracer)
    assert f"Recognised: {SENTENCE}" in demo.stdout, demo.stderr
    assert all(row in demo.stdout for row in ("PyTorch eager", "PyTorch tuned", "openvino", "onnx-cpu", "synthetic"))
    trace = (tmp_path / "trace").read_text()
    assert "benchmarks.bench.row" in trace
    assert not [line for line in trace.splitlines() if "connect(" in line and "AF_INET" in line]
    with installed.serving("site", *shlex.split(demo.stdout.splitlines()[-1])) as server:
        assert "synthetic" in server.ask("/v1/model").json()["caveat"]


def test_the_demo_leaves_a_users_checkpoint_alone(cli, tmp_path):
    (tmp_path / "ckpt.pt").write_text("mine")
    assert (cli("demo", "-o", tmp_path)[0], (tmp_path / "ckpt.pt").read_text()) == (1, "mine")
    assert (ROOT / "slrdeploy/demo.pt").stat().st_size < 5e6


def test_doctor(demo, cli):
    status, output, log = cli("doctor", "-m", demo / "exported")
    assert status == 0
    assert "Back end:" not in output + log
    assert bool(re.search(r"onnx-cpu\W+works", output))
    assert "nvidia-smi" in output or "driver for CUDA" in output
    assert bool(re.search(r"Server\W+ready", output))
    sound = {"onnxruntime-gpu": "1.32", "nvidia-cuda-runtime": "13.0.1", "nvidia-cudnn-cu13": "9"}
    assert not list(install_faults(sound, Gpu("any", 13000)))
    assert "pip uninstall onnxruntime onnxruntime-gpu" in next(install_faults(sound | {"onnxruntime": "1.32"}, None))
    assert "12 and 13 are mixed" in next(install_faults(sound | {"nvidia-cudnn-cu12": "9"}, None))
    assert "update the driver" in next(install_faults(sound, Gpu("any", 12080)))
