"""The manual is held to the product, by the kind of each fenced block.

`sh` and `python` blocks are run, on small models. An `output` block is what the `python` block before it prints.
Commands in `console` blocks are only parsed, except in errors.md, where they must fail as shown.
"""

import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import typer.main
from support import save_video

import slrdeploy
from slrdeploy import cli as commands
from slrdeploy.runtime import hardware
from slrdeploy.training import train
from slrdeploy.training.recipe import merge

ROOT = Path(__file__).parents[2]
PATHS = {path.name: path for path in (ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md")))}
PAGES = {name: path.read_text(encoding="utf-8") for name, path in PATHS.items()}
USE_THE_DEMO_MODEL = ("inference.md", "python.md")
SOURCE_FOLDERS = ("slrdeploy", "benchmarks", "export", "training", "runtime")
SMALL = {
    "network": {"backbone": "resnet10", "hidden": 8},
    "view": {"resize": 36, "crop": 32},
    "schedule": {"epochs": 1},
    "frozen_schedule": {"epochs": 1},
    "pose_schedule": {"max_steps": 1},
    "autoencoder_schedule": {"max_steps": 1},
}


def blocks(page, kinds):
    return re.findall(rf"^```({kinds})\n(.*?)^```", PAGES[page], re.DOTALL | re.MULTILINE)


def commands_in(block):
    lines = re.findall(r"(?:^|^\$ |\| |-m )slrdeploy (.*)", block, re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


def prose_of(page):
    return re.sub(r"^```.*?^```", "", PAGES[page], flags=re.DOTALL | re.MULTILINE)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def without_figures(text):
    """Times, confidences and the hashes in file names depend on the machine's arithmetic."""
    return re.sub(r"\d+(\.\d+)+", "#", re.sub(r"(?<=\.)[0-9a-f]{8}(?=\.)", "#", text))


@pytest.mark.parametrize("page", PAGES)
def test_every_command_parses_and_every_link_leads_somewhere(page):
    for _, block in blocks(page, "sh|console"):
        for name, *arguments in map(commands._with_ray_default, commands_in(block)):
            typer.main.get_command(commands.app).commands[name].make_context(name, arguments)
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose_of(page)):
        assert (PATHS[page].parent / target).exists(), target
        assert not anchor or anchor in anchors_of(Path(target or page).name), (target, anchor)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "sh|python")])
def test_the_examples_run(page, demo, isolated, sentences, signs, cli, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(demo if page in USE_THE_DEMO_MODEL else isolated, tmp_path / "work"))
    shutil.copy(demo / "video.mp4", ".")
    shutil.copytree(sentences, "my-sentences")
    shutil.copytree(signs, "my-signs")
    read_preset = train.read_preset
    monkeypatch.setattr(train, "read_preset", lambda name: merge(read_preset(name), SMALL))
    names = {}
    for kind, block in blocks(page, "sh|python|toml|output"):
        if kind == "toml":
            Path("recipe.toml").write_text(block)
        elif kind == "python":
            assert len(block.splitlines()) < 30
            capsys.readouterr()
            exec(block, names)
        elif kind == "output":
            assert without_figures(capsys.readouterr().out) == without_figures(block)
        for arguments in commands_in(block) if kind == "sh" else ():
            status, _, log = cli(*arguments, *(["--no-compile", "--seconds", 0] if arguments[0] == "bench" else []))
            assert status == 0, (arguments, log)


def test_the_python_page_names_the_whole_api():
    assert [name for name in slrdeploy.__all__ if not re.search(rf"[`.]{name}\b", PAGES["python.md"])] == []


def test_the_architecture_page_names_real_files():
    paths = re.findall(r"`([\w/]+(?:/|\.py))`", PAGES["architecture.md"])
    assert paths
    assert [path for path in paths if not (ROOT / path).exists() and not (ROOT / "runtime" / path).exists()] == []


def copy_of_the_bundle(folder, change):
    path = shutil.copytree(Path("exported"), Path(folder)) / "manifest.json"
    manifest = json.loads(path.read_text())
    change(manifest)
    path.write_text(json.dumps(manifest))


def test_the_errors_are_printed_as_shown(demo, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(demo, tmp_path / "work"))
    monkeypatch.setattr(hardware, "gpu", lambda number=0: None)
    copy_of_the_bundle("newer", lambda manifest: manifest.update(format=manifest["format"] + 1))
    copy_of_the_bundle("face-model", lambda manifest: manifest["spec"]["view"].update(framing="face"))
    next(shutil.copytree(Path("exported"), Path("damaged")).glob("head.*")).write_bytes(b"")
    Path("cut.mp4").write_bytes(Path("video.mp4").read_bytes()[:2000])
    save_video(Path("empty-room.mp4"), np.full((5, 120, 160, 3), 128, np.uint8))
    for folder in ("unlabelled", "my-sentences"):
        Path(folder).mkdir()
        shutil.copy("video.mp4", folder)
    Path("my-sentences/labels.csv").write_text("video,glosses\nvideo.mp4,HELLO\n")
    transcripts = blocks("errors.md", "console")
    assert transcripts
    for _, block in transcripts:
        (arguments,) = commands_in(block)
        status, _, log = cli(*arguments)
        assert status == 1
        assert without_figures(log.splitlines()[-1]) == without_figures(block.splitlines()[-1])


def test_the_quoted_parts_of_messages_are_in_the_source():
    source = "".join(path.read_text("utf-8") for folder in SOURCE_FOLDERS for path in (ROOT / folder).rglob("*.py"))
    quoted = re.findall(r"^\| `([^`]+)` \|", PAGES["errors.md"], re.MULTILINE)
    assert quoted
    assert [part for part in quoted if part not in source] == []
