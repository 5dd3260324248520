import csv
import shutil
import unicodedata
from pathlib import Path

import cv2
import numpy as np
import pytest

from slrdeploy import UserError
from slrdeploy.training.data.holdout import hold_out
from slrdeploy.training.data.layouts import load_dataset
from slrdeploy.training.data.sample import Sample

CLEAN = "video,glosses,signer,split\nv/café.mp4,ÉTÉ CHAUD,a,train\nv/2.mp4,NON,b,dev\n"
SAVED_AS = {
    "byte-order mark": "\ufeff" + CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "old mac line ends": CLEAN.replace("\n", "\r"),
    "header case": CLEAN.replace("video,glosses", " Video , GLOSSES").replace("dev", "Validation"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n,,,\n\n"),
    "title": "My recordings, spring\n\n" + CLEAN,
    "backslashes": CLEAN.replace("/", "\\"),
    "double spaces": CLEAN.replace("ÉTÉ CHAUD", '" ÉTÉ \u00a0CHAUD "'),
    "decomposed accents": unicodedata.normalize("NFD", CLEAN),
    "empty columns": CLEAN.replace("\n", ",,\n"),
}


def load_text(folder, text):
    (folder / "v").mkdir(exist_ok=True)
    (folder / "v/café.mp4").touch()
    (folder / "labels.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return [(s.video, s.label, s.signer, s.split) for s in load_dataset(folder, "continuous").samples]


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_label_file_reads_the_same_however_it_was_saved(tmp_path, form):
    expected = [(tmp_path / "v/café.mp4", "ÉTÉ CHAUD", "a", "train"), (tmp_path / "v/2.mp4", "NON", "b", "dev")]
    assert load_text(tmp_path, SAVED_AS[form]) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("file,words\na.mp4,A\n", "no header row with the columns video, glosses"),
        ("video,glosses\na.mp4,A,B\n", "line 2: more cells"),
        ('video,glosses\na.mp4,"A\nb.mp4,B\n', "well-formed"),
        ("video,glosses,split\na.mp4,A,tset\n", "line 2.*'tset'"),
        (CLEAN.encode("cp1252"), "not UTF-8"),
        ("video,glosses\n", "found no labelled video"),
    ],
)
def test_an_ambiguous_label_file_is_refused_with_the_cause(tmp_path, text, cause):
    with pytest.raises(UserError, match=cause):
        load_text(tmp_path, text)


def test_a_folder_for_each_class(tmp_path):
    for name in ("train/how many/1.MP4", "train/you/clip/1.png", "test/you/2.mov", "train/you/notes.txt"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    found = [(s.id, s.glosses("isolated"), s.split) for s in load_dataset(tmp_path, "isolated").samples]
    assert found == [
        ("test/you/2.mov", ("you",), "test"),
        ("train/how many/1.MP4", ("how many",), "train"),
        ("train/you/clip", ("you",), "train"),
    ]


def test_elan_tiers_read_as_pympi_reads_them(real_data):
    import pympi

    folder, tier = real_data / "msl4emergency/elan", "Myanmar Sign Text"
    with pytest.raises(UserError, match=f"--tier.*{tier}"):
        load_dataset(folder, "continuous")
    for sample in load_dataset(folder, "continuous", tier).samples:
        annotations = sorted(pympi.Eaf(str(folder / f"{sample.id}.eaf")).get_annotation_data_for_tier(tier))
        assert sample.label.split() == unicodedata.normalize("NFC", " ".join(each[2] for each in annotations)).split()
        assert sample.video.samefile(real_data / f"msl4emergency/video/{sample.id}.mp4")


def test_a_long_elan_recording_is_cut_at_its_pauses(tmp_path):
    import pympi

    eaf = pympi.Eaf()
    eaf.add_linked_file("file:///D:/moved/Talk.MP4", mimetype="video/mp4")
    for start, text in ((1000, "A"), (2000, "B"), (60_000, "C")):
        eaf.add_annotation("default", start, start + 800, text)
    eaf.to_file(str(tmp_path / "notes.eaf"))
    (tmp_path / "talk.mp4").touch()
    found = [(s.video.name, s.label, s.span) for s in load_dataset(tmp_path, "continuous").samples]
    assert found == [("talk.mp4", "A B", (0.5, 3.3)), ("talk.mp4", "C", (59.5, 61.3))]
    assert [s.span for s in load_dataset(tmp_path, "isolated").samples] == [(1, 1.8), (2, 2.8), (60, 60.8)]


@pytest.mark.parametrize("layout", ["phoenix2014", "phoenix2014t"])
def test_phoenix_layouts(real_data, tmp_path, layout):
    """No label file of 2014-T is at hand, so its miniature holds 2014's rows in its own columns."""
    tables = tmp_path / "annotations/manual"
    tables.mkdir(parents=True)
    for split in ("train", "dev", "test"):
        source = real_data / f"phoenix2014/{split}.corpus.csv"
        rows = list(csv.reader(source.read_text().splitlines(), delimiter="|"))[1:]
        frames = tmp_path / "features/fullFrame-210x260px" / split / rows[0][0]
        if layout == "phoenix2014":
            shutil.copyfile(source, tables / source.name)
            frames /= "1"
        else:
            lines = [
                "name|video|start|end|speaker|orth|translation",
                *(f'{a}|{b}|-1|-1|{c}|{d}|"so' for a, b, c, d in rows),
            ]
            (tables / f"PHOENIX-2014-T.{source.name}").write_text("\n".join(lines))
        frames.mkdir(parents=True)
        cv2.imwrite(str(frames / "0.png"), np.zeros((260, 210, 3), np.uint8))
    dataset = load_dataset(tmp_path, "continuous")
    assert (dataset.layout, [len(dataset.split(s)) for s in ("train", "dev", "test")]) == (layout, [5672, 540, 629])
    first = dataset.split("test")[0]
    assert (first.label, first.signer) == ("ABER FREUEN MORGEN SONNE SELTEN REGEN", "Signer04")
    assert len(list(first.source(25).frames())) == 1


@pytest.mark.parametrize(
    ("index", "real", "videos", "labels"),
    [
        (
            "corpus.txt",
            "corpus.txt",
            ["color/000000/P01_s1_00_0_color.avi", "color/000002/P41_s1_02_0._color.avi"],
            ["他 的 同 学 是 警 察", "我 的 爸 爸 是 商 人"],
        ),
        (
            "dictionary.txt",
            "slr500-dictionary.txt",
            ["000000/P01_01_00_0_color.avi", "002/P50_01_02_0._color.mp4"],
            ["情况", "形势"],
        ),
    ],
)
def test_ustc_layouts(real_data, tmp_path, index, real, videos, labels):
    shutil.copyfile(real_data / "csl" / real, tmp_path / index)
    for video in videos:
        (tmp_path / video).parent.mkdir(parents=True)
        (tmp_path / video).touch()
    found = [(sample.label, sample.split) for sample in load_dataset(tmp_path, "continuous").samples]
    assert found == list(zip(labels, ["train", "test"], strict=True))


@pytest.mark.parametrize("seed", range(10))
def test_holding_out_keeps_signers_apart_and_every_gloss_in_training(seed):
    rng = np.random.default_rng(seed)
    samples = [Sample(str(n), Path(str(n)), f"G{rng.integers(9)} G{rng.integers(9)}", f"s{n % 8}") for n in range(120)]
    samples += [Sample(f"r{n}", Path(f"r{n}"), f"RARE{n}", f"s{n}") for n in range(5)]
    training, held = hold_out(samples, "continuous")
    assert held
    assert len(training) + len(held) == len(samples)
    assert not {s.signer for s in training} & {s.signer for s in held}
    assert {g for s in held for g in s.label.split()} <= {g for s in training for g in s.label.split()}
    assert hold_out(samples[-12:], "continuous") == (samples[-12:], [])
