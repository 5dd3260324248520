import hashlib
import http.server
import itertools
import json
import shutil
import signal
import socket
import subprocess
import sys
import threading
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support import save_video, small_model

import slrdeploy
from slrdeploy.training.checkpoint import load_model, renamed
from slrdeploy.training.data import prepare
from slrdeploy.training.data.remembered import recall_data
from slrdeploy.training.drawn.clips import draw
from slrdeploy.training.fit import loop, store
from slrdeploy.training.fit.recognition import IS_KEY, NO_AUGMENTATION, ClipExamples, RecognitionTask
from slrdeploy.training.importers import pose_files
from slrdeploy.training.models.pose import HrnetSettings
from slrdeploy.training.recipe import compose, read_preset

VIEW = "view = { framing = 'center', resize = 36, crop = 32 }\nworkers = 0\n"
RGB = f"preset = 'demo'\n{VIEW}network.streams = ['rgb']\nschedule = {{ batch = 2, epochs = 3 }}\n"


@pytest.fixture
def recipe(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(text):
        (tmp_path / "recipe.toml").write_bytes(text.encode())
        return tmp_path / "recipe.toml"

    return write


def metrics(folder, name="ckpt"):
    return [json.loads(line) for line in (folder / f"{name}.metrics.jsonl").read_text().splitlines()]


def test_presets_hold_the_papers_schedules():
    phoenix, csl = (compose(read_preset("stamf"), {}, layout, "") for layout in ("phoenix2014", "csl"))
    rates = [loop.learning_rate(phoenix.schedule, epoch, 1, 80) for epoch in (29, 30, 40, 60)]
    assert (rates, phoenix.schedule.batch, phoenix.view.framing) == ([1e-4, 5e-5, 2.5e-5, 1.25e-5], 4, "phoenix")
    assert (phoenix.schedule.epochs, csl.schedule.epochs, csl.schedule.halve_at) == (80, 20, (10, 15))
    cbam = compose(read_preset("cbam-bilstm"), {}, "slr500", "")
    phases = [(each.epochs, each.batch, each.learning_rate) for each in (cbam.autoencoder_schedule, cbam.schedule)]
    assert phases == [(100, 16, 0.01), (130, 1, 0.001)]


def test_an_unknown_key_is_an_error_and_a_windows_file_is_not(recipe, cli):
    status, _, log = cli("init", recipe(RGB + "[augment]\nmiror = true\n"))
    assert status == 1
    assert "augment.miror: unknown key" in log
    assert cli("init", recipe("\ufeff" + RGB.replace("\n", "\r\n")))[0] == 0


def test_joined_clips_keep_their_frames_and_glosses_in_step():
    spec = small_model(streams=["pose"]).spec
    labels = {"a": "A", "b": "B B", "c": "C"}
    clips = [
        prepare.Prepared(SimpleNamespace(glosses=lambda task, text=text: text.split()), key, key, 1, [], [None] * 9)
        for key, text in labels.items()
    ]
    keypoints = {key: np.full((9, 27, 3), number, np.float32) for number, key in enumerate(labels, 1)}
    examples = ClipExamples(clips, spec, NO_AUGMENTATION.model_copy(update={"join": 3}), keypoints=keypoints)
    batch = examples.batch([0, 1, 2] * 10, np.random.default_rng(0))
    assert batch["label_lengths"].max() > 3
    shown = batch["keypoints"][:, 0, 0].split(batch["lengths"].tolist())
    for frames, glosses in zip(shown, batch["labels"].split(batch["label_lengths"].tolist()), strict=True):
        assert frames.unique_consecutive().tolist() == glosses.unique_consecutive().tolist()
        assert spec.steps(len(frames)) >= prepare.steps_needed(glosses.tolist())


def test_two_streams_train_and_the_checkpoint_is_never_overwritten(recipe, sentences, cli, tmp_path):
    assert cli("train", recipe(f"preset = 'demo'\n{VIEW}schedule.batch = 2\n"), sentences, "--epochs", 3)[0] == 0
    records = metrics(tmp_path)
    for phase in ("pose network", "recogniser"):
        losses = [record["loss"] for record in records if record["phase"] == phase]
        assert len(losses) == 3
        assert losses[-1] < losses[0]
    assert set(torch.load("ckpt.pt", weights_only=True)) == {
        "format",
        "settings",
        "spec",
        "recipe",
        "weights",
        "examples",
    }
    assert not (tmp_path / "ckpt.pt.run").exists()
    assert recall_data(tmp_path / "ckpt.pt").path == sentences
    assert bytes(sentences) not in (tmp_path / "ckpt.pt").read_bytes()
    before = (tmp_path / "ckpt.pt").read_bytes()
    for again in (["train", "demo", sentences], ["train", "demo", sentences, "--resume"], ["init", "demo"]):
        assert "never overwritten" in cli(*again)[2]
    assert (tmp_path / "ckpt.pt").read_bytes() == before


def test_the_best_epoch_is_the_one_on_disk(recipe, sentences, cli, monkeypatch):
    scores, states = iter([0.5, 0.2, 0.9]), []

    def scored(task, *_):
        states.append(task.stages["head"].classifier.weight.detach().cpu().clone())
        return next(scores)

    monkeypatch.setattr("slrdeploy.training.fit.phases.error_rate", scored)
    cli("train", recipe(RGB), sentences)
    assert torch.equal(load_model(recipe("").with_name("ckpt.pt")).stages["head"].classifier.weight, states[1])


def test_cbam_runs_both_phases_in_one_command(recipe, signs, cli, tmp_path):
    text = f"preset = 'cbam-bilstm'\n{VIEW}network.backbone = 'resnet-tiny'\n"
    assert cli("train", recipe(text), signs, "--epochs", 2)[0] == 0
    assert [record["phase"] for record in metrics(tmp_path)] == ["autoencoder"] * 2 + ["recogniser"] * 2


def test_fine_tuning_adds_glosses_and_a_frozen_backbone_stays(demo, recipe, cli, tmp_path):
    for name, glosses in (("a", ["ME"]), ("b", ["YOU", "RAIN"])):
        draw(glosses, 5).save(tmp_path / f"{name}.mp4")
    (tmp_path / "labels.csv").write_text("video,glosses\na.mp4,ME\nb.mp4,YOU 雨\n", encoding="utf-8")
    status, _, log = cli("train", demo / "ckpt.pt", ".", "--freeze-backbone", "--epochs", 60)
    assert status == 0
    assert "training on all" in log
    before, after = load_model(demo / "ckpt.pt"), load_model(tmp_path / "ckpt.pt")
    assert after.spec.vocabulary == (*before.spec.vocabulary, "雨")
    for stage in ("frames", "pose"):
        torch.testing.assert_close(after.stages[stage].state_dict(), before.stages[stage].state_dict(), rtol=0, atol=0)
    assert cli("infer", "b.mp4", "-m", "ckpt.pt")[1] == "YOU 雨\n"


def test_every_problem_is_listed_before_training(recipe, cli, tmp_path):
    for level, name in enumerate(("short.mp4", "bare.mp4", "good.mp4")):
        save_video(tmp_path / name, np.full((8, 32, 32, 3), 50 * level, np.uint8))
    (tmp_path / "broken.mp4").write_bytes(b"not video")
    (tmp_path / "frames").mkdir()
    rows = ["short.mp4,A B C", "bare.mp4,", "missing.mp4,A", "broken.mp4,A", "frames,A", "good.mp4,A B"]
    (tmp_path / "labels.csv").write_text("\n".join(["video,glosses", *rows]))
    status, _, log = cli("train", recipe(RGB), ".")
    causes = [
        "5 of 6",
        "8 frames are too few for its 3 glosses",
        "no label",
        "missing.mp4: no such",
        "broken.mp4: not a video",
        "frames: the folder holds no frames",
    ]
    assert status == 1
    assert [cause for cause in causes if cause not in log] == []
    assert not list(tmp_path.glob("ckpt*"))


def test_boxes_and_keypoints_are_computed_once(demo, recipe, sentences, cli, fresh_cache, monkeypatch):
    arguments = (
        "train",
        recipe(f"preset = 'demo'\n{VIEW}cache_gigabytes = 0\n"),
        sentences,
        "--epochs",
        1,
        "--streams",
        "pose",
    )
    assert cli(*arguments, "--pose", demo / "ckpt.pt")[0] == 0
    monkeypatch.setattr(store, "apply", None)
    monkeypatch.setattr(prepare, "Clip", None)
    assert cli(*arguments, "--pose", demo / "ckpt.pt", "-o", "again.pt")[0] == 0


def test_checkpointing_changes_neither_loss_nor_gradients():
    torch.manual_seed(0)
    batch = {"pixels": torch.randint(255, (20, 64, 64, 3), dtype=torch.uint8), "mirrored": torch.arange(20) < 9}
    batch |= {
        IS_KEY: torch.ones(20, dtype=torch.bool),
        "lengths": torch.tensor([9, 11]),
        "labels": torch.tensor([1, 2, 3]),
        "label_lengths": torch.tensor([1, 2]),
    }
    gradients = []
    for frames in (100, 6):
        task = RecognitionTask(small_model(streams=["rgb"]), frames, frozen=False, one_clip_a_step=True).train()
        task(batch).backward()
        gradients.append(task.frames.resnet.conv1.weight.grad)
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-4)


KILLED = """
import os, signal, sys
from slrdeploy.cli import main
from slrdeploy.training.fit import loop
loop.SAVE_SECONDS, save = 0, loop._Trainer.save
def save_and_die(self, progress):
    save(self, progress)
    if progress["step"] == 4:
        os.kill(os.getpid(), signal.SIGKILL)
loop._Trainer.save = save_and_die
main()
"""


def test_a_run_killed_mid_epoch_resumes_to_the_same_weights(recipe, sentences, cli, tmp_path):
    arguments = ["train", recipe(RGB), sentences, "--val", "none", "--device", "cpu"]
    assert subprocess.run([sys.executable, "-c", KILLED, *arguments]).returncode == -signal.SIGKILL
    assert "--resume" in cli(*arguments)[2]
    assert "other data or settings" in cli(*arguments, "--resume", "--epochs", 9)[2]
    assert "Resuming recogniser at step 4" in cli(*arguments, "--resume")[2]
    cli(*arguments, "-o", "whole.pt")
    torch.testing.assert_close(*(load_model(tmp_path / name).stages.state_dict() for name in ("ckpt.pt", "whole.pt")))
    assert [record["epoch"] for record in metrics(tmp_path)] == [1, 2, 3]


def test_two_processes_under_torchrun_write_one_checkpoint(recipe, sentences, tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
    ]
    text = f"preset = 'demo'\n{VIEW}schedule = {{ batch = 1, accumulate = 2 }}\n"
    subprocess.run(
        [*launcher, "-m", "slrdeploy", "train", recipe(text), sentences, "--epochs=2", "--device=cpu"],
        check=True,
        timeout=200,
    )
    assert sorted(path.name for path in tmp_path.glob("ckpt*")) == ["ckpt.metrics.jsonl", "ckpt.pt"]
    assert [record["phase"] for record in metrics(tmp_path)] == ["pose network"] * 2 + ["recogniser"] * 2
    assert load_model(tmp_path / "ckpt.pt").spec.architecture == "stamf"


def test_the_official_pose_network_is_downloaded_and_its_hash_checked(
    recipe, sentences, cli, tmp_path, fresh_cache, monkeypatch
):
    weights = HrnetSettings(network="hrnet_w32").build(small_model().spec.view).state_dict()
    torch.save(
        {"state_dict": renamed(weights, [("backbone.", "backbone."), ("final", "keypoint_head.final")])},
        tmp_path / "w.pth",
    )
    with http.server.HTTPServer(
        ("127.0.0.1", 0), partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    ) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(pose_files, "OFFICIAL_URL", f"http://127.0.0.1:{server.server_port}/w.pth")
        status, _, log = cli("train", "stamf", sentences)
        assert status == 1
        assert [part for part in ("hash", "--pose", "--streams rgb") if part not in log] == []
        assert not list(fresh_cache.rglob("*.pth"))
        monkeypatch.setattr(
            pose_files, "OFFICIAL_SHA256_PREFIX", hashlib.sha256((tmp_path / "w.pth").read_bytes()).hexdigest()[:8]
        )
        assert pose_files.official_pose().settings.network == "hrnet_w32"
        server.shutdown()
    # With no keypoints.npz, the light network is fitted to the large one's output.
    (tmp_path / "labels.csv").write_text(f"video,glosses\n{sentences}/video/0.mp4,A\n")
    assert cli("train", recipe(f"preset = 'demo'\n{VIEW}"), ".", "--epochs", 1)[0] == 0
    assert metrics(tmp_path)[0]["phase"] == "pose network"


def test_training_never_runs_on_a_random_pose_network(recipe, sentences, cli):
    small_model().save(recipe("").with_name("random.pt"))
    assert "no trained pose network" in cli("train", "demo", sentences, "--pose", "random.pt")[2]
    assert "untrained" in cli("train", "random.pt", sentences)[2]


def test_distill_needs_no_labels_and_makes_every_network_lighter(recipe, sentences, cli, tmp_path):
    teacher = small_model(backbone="resnet34", pose={"network": "hrnet_w32"})
    teacher.spec = teacher.spec.model_copy(update={"provenance": "synthetic"})
    teacher.save(tmp_path / "ckpt.pt")
    (tmp_path / "videos").mkdir()
    for number in range(3):
        save_video(tmp_path / f"videos/{number}.mp4", draw(["ME"], number).frames[:16])
    status, output, _ = cli("distill", "ckpt.pt", "videos", "--epochs", 2)
    student = load_model(tmp_path / "small.pt")
    assert status == 0
    assert "Drift" in output
    assert "1 held-out" in output
    assert (student.settings.backbone, student.settings.pose.network) == ("resnet18", "hrnet_w18_small")
    assert student.spec.vocabulary == teacher.spec.vocabulary


def test_a_student_gives_its_teachers_glosses(recipe, cli, tmp_path):
    signs = ["HOUSE", "CALL", "RAIN"]
    for sign, take in itertools.product(signs, range(5)):
        draw([sign], 1, take).save(tmp_path / ("signs" if take else "new") / sign / f"{take}.mp4")
    text = "preset = 'cbam-bilstm'\nview = { framing = 'center', resize = 64, crop = 64, frames = 6 }\n"
    assert cli("train", recipe(text + "network.hidden = 16"), "signs", "--freeze-backbone")[0] == 0
    assert "Drift 0 " in cli("distill", "ckpt.pt", "signs")[1]
    student = slrdeploy.load(tmp_path / "small.pt")
    assert [student.recognize(tmp_path / "new" / sign / "0.mp4").text for sign in signs] == signs


@pytest.mark.parametrize("fault", [RuntimeError("unexpected pos"), KeyboardInterrupt()])
def test_a_full_disk_or_ctrl_c_leaves_the_earlier_checkpoint_whole(
    recipe, sentences, cli, tmp_path, monkeypatch, fault
):
    scores, save = iter([0.9, 0.5]), torch.save

    def failing(data, file):
        if (tmp_path / "ckpt.pt").exists():
            file.write(b"half a file")
            raise fault
        save(data, file)

    monkeypatch.setattr("slrdeploy.training.fit.phases.error_rate", lambda *_: next(scores))
    monkeypatch.setattr(torch, "save", failing)
    assert cli("train", recipe(RGB), sentences)[0] != 0
    assert load_model(tmp_path / "ckpt.pt").spec.architecture == "stamf"
    assert not list(tmp_path.rglob("*partial*"))


def test_a_papers_model_learns_a_new_sign_alone_and_keeps_the_old_ones(recipe, cli, tmp_path):
    for sign, take in itertools.product(["HOUSE", "CALL", "RAIN"], range(5)):
        part = "test" if not take else "new" if sign == "RAIN" else "old"
        draw([sign], 1, take).save(tmp_path / part / sign / f"{take}.mp4")
    text = "preset = 'cbam-bilstm'\nview = { framing = 'center', resize = 64, crop = 64, frames = 6 }\n"
    assert cli("train", recipe(text + "network.hidden = 16"), "old", "--freeze-backbone")[0] == 0
    shutil.rmtree("old")
    assert "Rehearsing 2 glosses" in cli("train", "ckpt.pt", "new", "-o", "tuned.pt", "--freeze-backbone")[2]
    assert slrdeploy.evaluate("tuned.pt", "test").figures["top1"] == 1


def test_one_clip_with_no_face_stops_neither_training_nor_scoring(recipe, cli, tmp_path):
    for number in range(10):
        frames = draw(["ME"], 1, number).frames[:12]
        save_video(tmp_path / "signs" / "AB"[number % 2] / f"{number}.mp4", frames * (number > 0))
    text = "preset = 'cbam-bilstm'\nstart = 'random'\nview = { resize = 32, crop = 32, frames = 2 }\n"
    status, _, log = cli("train", recipe(text + "network.backbone = 'resnet-tiny'"), "signs", "--epochs", 1)
    assert (status, "Leaving out 1 of 10" in log) == (0, True)
    status, _, log = cli("eval", "signs", "-m", "ckpt.pt")
    assert (status, "Counting as wrong" in log) == (0, True)
