"""The manual's `sh` and `python` blocks are run, on small models. `console` blocks are only parsed."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
import typer.main

from slrdeploy import cli as commands
from slrdeploy.training import train
from slrdeploy.training.recipe import merge

ROOT = Path(__file__).parents[2]
PAGES = {path.name: path.read_text(encoding="utf-8") for path in (ROOT / "README.md", *(ROOT / "docs").glob("*.md"))}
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
    return [
        shlex.split(line, comments=True) for line in re.findall(r"(?:^|\| |-m )slrdeploy (.*)", block, re.MULTILINE)
    ]


@pytest.mark.parametrize("page", PAGES)
def test_every_command_parses_and_every_link_leads_somewhere(page):
    for _, block in blocks(page, "sh|console"):
        for name, *arguments in map(commands._with_ray_default, commands_in(block)):
            typer.main.get_command(commands.app).commands[name].make_context(name, arguments)
    for target in re.findall(r"\]\((?!http)([^)#]+)", PAGES[page]):
        assert ((ROOT if page == "README.md" else ROOT / "docs") / target).exists(), target


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "sh|python")])
def test_the_examples_run(page, demo, isolated, sentences, signs, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(demo if page == "inference.md" else isolated, tmp_path / "work"))
    shutil.copy(demo / "video.mp4", ".")
    shutil.copytree(sentences, "my-sentences")
    shutil.copytree(signs, "my-signs")
    read_preset = train.read_preset
    monkeypatch.setattr(train, "read_preset", lambda name: merge(read_preset(name), SMALL))
    names = {}
    for kind, block in blocks(page, "sh|python|toml"):
        if kind == "toml":
            Path("recipe.toml").write_text(block)
        elif kind == "python":
            assert len(block.splitlines()) < 30
            exec(block, names)
        for arguments in commands_in(block) if kind == "sh" else ():
            status, _, log = cli(*arguments, *(["--no-compile"] if arguments[0] == "bench" else []))
            assert status == 0, (arguments, log)
