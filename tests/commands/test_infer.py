import json
import os
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from support import COMMAND, SENTENCE, ffmpeg

from slrdeploy.runtime.model.skeleton import STAMF_27
from slrdeploy.runtime.video.sources import open_video
from slrdeploy.training.drawn.clips import DEMO_SENTENCE, FIRST_UNSEEN_SIGNER, draw


@pytest.fixture
def here(demo, tmp_path, monkeypatch):
    """A working folder with the demo's bundle, and two videos of the same name."""
    shutil.copytree(demo / "exported", tmp_path / "exported")
    for folder, gloss in (("a", "HOUSE"), ("b", "BOOK")):
        draw([gloss], FIRST_UNSEEN_SIGNER).save(tmp_path / "in" / folder / "x.mp4")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def outputs(folder):
    return {
        str(p.relative_to(folder)): p.read_text()
        for p in folder.rglob("*.*")
        if p.is_file() and ".slrdeploy" not in p.parts
    }


def test_with_no_bundle_the_error_names_export_and_demo(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for command in (["infer", "video.mp4"], ["bench"]):
        status, output, log = cli(*command)
        assert status == 1
        assert output == ""
        assert "slrdeploy export" in log
        assert "slrdeploy demo" in log


def test_a_bad_file_is_named_and_the_rest_finish(here, cli):
    ffmpeg("-f", "lavfi", "-i", "sine=d=1", here / "song\x1b[2J.mp4")
    status, output, log = cli("infer", "in/a/x.mp4", "song\x1b[2J.mp4", "in/b/x.mp4")
    assert status == 1
    assert output == "in/a/x.mp4\tHOUSE\nin/b/x.mp4\tBOOK\n"
    assert r"song\x1b[2J.mp4: there is no video stream" in log


def test_same_names_are_both_kept_and_a_second_run_skips_what_is_done(here, cli):
    shutil.copy("in/a/x.mp4", "in/b/x.mov")
    assert cli("infer", "in", "-o", "out")[0] == 0
    assert outputs(here / "out") == {"a/x.txt": "HOUSE\n", "b/x.mov.txt": "HOUSE\n", "b/x.mp4.txt": "BOOK\n"}
    shutil.copy("in/b/x.mp4", "in/a/x.mp4")
    assert "Skipping 2 of 3" in cli("infer", "in", "-o", "out")[2]
    assert outputs(here / "out")["a/x.txt"] == "BOOK\n"
    assert "Skipping" not in cli("infer", "in", "-o", "out", "--beam", 1)[2]


def test_foreign_edited_and_other_videos_files_are_never_overwritten(here, cli):
    arguments, file = ("infer", "in/a/x.mp4", "--format", "eaf", "-o", "out"), here / "out/x.eaf"
    file.parent.mkdir()
    file.write_text("a week of annotation")
    assert "not written by slrdeploy" in cli(*arguments)[2]
    assert file.read_text() == "a week of annotation"
    file.unlink()
    assert cli(*arguments)[0] == 0
    assert "is the output for" in cli("infer", "in/b/x.mp4", *arguments[2:])[2]
    file.write_text(file.read_text().replace("HOUSE", "HOME"))
    assert cli(*arguments)[0] == 0
    assert "has been edited" in cli(*arguments, "--beam", 1)[2]
    assert "HOME" in file.read_text()


@pytest.mark.parametrize("failing", [1, 2])
def test_a_full_disk_leaves_the_earlier_output_and_a_rerun_mends_it(here, cli, monkeypatch, failing):
    arguments, calls = ("infer", "in/a/x.mp4", "-o", "out"), []
    cli(*arguments)
    shutil.copy("in/b/x.mp4", "in/a/x.mp4")

    def full(descriptor):
        calls.append(descriptor)
        if len(calls) == failing:
            raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    assert "No space left" in cli(*arguments)[2]
    assert outputs(here / "out") == {"x.txt": "HOUSE\n"}
    assert (cli(*arguments)[0], outputs(here / "out")) == (0, {"x.txt": "BOOK\n"})


def test_chinese_glosses_on_a_cp1252_console_from_two_processes_and_a_read_only_bundle(here, fresh_cache):
    manifest = here / "exported/manifest.json"
    manifest.write_text(manifest.read_text().replace('"HOUSE"', '"房子"'), encoding="utf-8")
    os.rename("in/a/x.mp4", "é.mp4")  # noqa: PTH104
    before = {path: path.stat().st_mtime_ns for path in (manifest.parent, *manifest.parent.iterdir())}
    manifest.parent.chmod(0o555)
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    runs = [
        subprocess.Popen([*COMMAND, "infer", "é.mp4", "--format", "json"], env=environment, stdout=subprocess.PIPE)
        for _ in range(2)
    ]
    for record in (json.loads(run.communicate()[0].decode()) for run in runs):
        assert (record["video"], record["text"]) == ("é.mp4", "房子")
    assert {path: path.stat().st_mtime_ns for path in (manifest.parent, *manifest.parent.iterdir())} == before
    manifest.parent.chmod(0o755)


def test_the_pose_file_holds_the_true_keypoints_and_the_overlay_shows_them(demo, here, cli):
    from pose_format import Pose

    arguments = "infer", demo / "video.mp4", "--overlay", "seen.mp4", "--keypoints", "seen.pose"
    assert cli(*arguments)[:2] == (0, SENTENCE + "\n")
    pose, clip = Pose.read((here / "seen.pose").read_bytes()), draw(DEMO_SENTENCE, FIRST_UNSEEN_SIGNER)
    assert (pose.header.components[0].points, pose.body.fps, pose.header.dimensions.width) == (
        list(STAMF_27.names),
        25,
        320,
    )
    assert np.ma.median(np.abs(pose.body.data[:, 0] - clip.keypoints[..., :2])) < 2
    frames = list(open_video(here / "seen.mp4", None, 25).frames())
    last = frames[-1].picture.to_ndarray(format="rgb24")
    x, y = (2 * clip.keypoints[-1, 1:3, :2].mean(axis=0)).round().astype(int)
    assert len(frames) == len(clip.frames)
    assert np.abs(last[y - 6 : y + 7, x].astype(int) - (90, 230, 90)).sum(axis=1).min() < 130  # the shoulder line
    assert (last[-44:] > 230).all(axis=2).sum() > 500  # the lettering
    assert "never overwritten" in cli(*arguments)[2]


def descendants(pid):
    children = [
        int(child) for file in Path(f"/proc/{pid}/task").glob("*/children") for child in file.read_text().split()
    ]
    return [*children, *(each for child in children for each in descendants(child))]


@pytest.mark.skipif(not shutil.which("strace"), reason="strace is not installed")
def test_ray_gives_the_same_files_when_a_worker_is_killed_and_stays_on_this_machine(demo, here, cli):
    pytest.importorskip("ray")
    for number in range(10):
        shutil.copy(demo / "video.mp4", f"in/{number}.mp4")
    options = ["--format", "json", "--threads", "1"]  # On another number of threads, sums round differently.
    cli("infer", "in", *options, "-o", "plain")
    tracer = ["strace", "-f", "--seccomp-bpf", "-qq", "-e", "trace=connect", "-o", "trace"]
    with subprocess.Popen([*tracer, *COMMAND, "infer", "--ray", "in", "--workers", "2", *options, "-o", "ray"]) as run:
        while not list(here.glob("ray/*.json")):
            assert run.poll() is None
            time.sleep(0.05)
        actors = [
            pid
            for pid in descendants(run.pid)
            if Path(f"/proc/{pid}/cmdline").read_bytes().startswith(b"ray::Recognizer")
        ]
        os.kill(actors[0], signal.SIGKILL)
        assert len(actors) == 2
        assert len(outputs(here / "ray")) < 12
        assert run.wait(120) == 0
    assert outputs(here / "ray") == outputs(here / "plain")
    addresses = set(re.findall(r'(?:inet_addr\(|AF_INET6, )"([^"]+)"', (here / "trace").read_text()))
    assert addresses
    assert addresses <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
