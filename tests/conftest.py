import logging
import os
from pathlib import Path

import pytest
from filelock import FileLock

import slrdeploy
from slrdeploy.cli import main
from slrdeploy.runtime import hardware
from slrdeploy.training.drawn.clips import DEMO_SENTENCE, FIRST_UNSEEN_SIGNER, draw, write_dataset

# The model hub's HTTP client overflows on a timeout of more than 24 days, which some set to mean "never".
if int(os.environ.get("HF_HUB_ETAG_TIMEOUT", 0)) > 86_400:
    os.environ["HF_HUB_ETAG_TIMEOUT"] = "86400"


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="Also build full-size STAMF's fp32 and INT8 engines.")


def pytest_collection_modifyitems(items):
    # A file runs in one process. Left until last, this long one would keep the other process idle.
    items.sort(key=lambda item: item.path.name != "test_train.py")
    for item in items:
        if item.get_closest_marker("gpu") and not hardware.gpu():
            item.add_marker(pytest.mark.skip(reason="no NVIDIA GPU"))


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["SLRDEPLOY_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def fresh_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SLRDEPLOY_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(autouse=True)
def plain_logging():
    """A command sets up its own handler, which must not outlive its test."""
    yield
    logger = logging.getLogger("slrdeploy")
    logger.handlers, logger.propagate = [], True


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("SLRDEPLOY_TEST_DATA"):
        pytest.skip("SLRDEPLOY_TEST_DATA is not set")
    return Path(os.environ["SLRDEPLOY_TEST_DATA"]).resolve()


@pytest.fixture
def cli(capsys, request):
    """Runs a command in this process, and returns its status, output and log. A failing test shows all three."""

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main([str(argument) for argument in arguments])
        output, log = capsys.readouterr()
        transcript = f"$ slrdeploy {' '.join(map(str, arguments))}\n{log}{output}[{ended.value.code}]\n"
        request.node.add_report_section("call", "stdout", transcript)
        return ended.value.code, output, log

    return run


@pytest.fixture(scope="session")
def made_once(tmp_path_factory):
    """A folder that one test process fills, and the others wait for and share. Tests must leave it unchanged."""
    base = tmp_path_factory.getbasetemp()
    base = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base

    def made(name, fill):
        with FileLock(base / f"{name}.lock"):
            if not (base / name).exists():
                fill(folder := tmp_path_factory.mktemp(f"{name}-in-the-making"))
                folder.rename(base / name)
        return base / name

    return made


@pytest.fixture(scope="session")
def mediapipe_weights(made_once):
    """MediaPipe's networks, downloaded once for all test processes, where any cache will find them."""
    from slrdeploy.training.importers import mediapipe

    def fill(folder):
        for network in {*mediapipe.networks("full"), *mediapipe.networks("lite")}:
            (folder / network.file).write_bytes(mediapipe.weights(network))

    folder = made_once("mediapipe", fill)
    os.environ[mediapipe.FOLDER_VARIABLE] = str(folder)
    return folder


def export_plainly(folder):
    from slrdeploy.export.options import ExportOptions
    from slrdeploy.export.pipeline import export_checkpoint

    export_checkpoint(folder / "ckpt.pt", ExportOptions(folder / "exported", target="cpu"))


@pytest.fixture(scope="session")
def demo(made_once):
    """A folder with the trained demo model as ckpt.pt and exported/, and an unseen signer's video.mp4."""

    def fill(folder):
        (folder / "ckpt.pt").write_bytes((Path(slrdeploy.__file__).parent / "demo.pt").read_bytes())
        draw(DEMO_SENTENCE, FIRST_UNSEEN_SIGNER).save(folder / "video.mp4")
        export_plainly(folder)

    return made_once("demo", fill)


@pytest.fixture(scope="session")
def model(demo):
    return slrdeploy.load(demo / "exported", "onnx-cpu")


@pytest.fixture(scope="session")
def sentences(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sentences")
    write_dataset(folder, 6, 2, longest=2)
    return folder


@pytest.fixture(scope="session")
def signs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("signs")
    write_dataset(folder, 4, 1, isolated=True)
    return folder


@pytest.fixture(scope="session")
def isolated(made_once):
    """A folder with a small, untrained CBAM-BiLSTM as ckpt.pt and exported/."""
    from support import small_model

    def fill(folder):
        small_model("cbam-bilstm").save(folder / "ckpt.pt")
        export_plainly(folder)

    return made_once("isolated", fill)
