"""Live frames over the WebSocket, against a live session."""

import random
import struct
from contextlib import suppress
from dataclasses import asdict

import cv2
import numpy as np
import pytest
from support import SENTENCE
from websockets.exceptions import ConnectionClosed

import slrdeploy
from slrdeploy.benchmarks.serving.process import frame_message, jpeg_of


def of_type(messages, kind):
    return [{key: value for key, value in each.items() if key != "type"} for each in messages if each["type"] == kind]


def live_session(model, frames):
    with model.session(live=True) as session:
        glosses = []
        for message in frames:
            image = cv2.imdecode(np.frombuffer(message[8:], np.uint8), cv2.IMREAD_COLOR)[..., ::-1]
            glosses += session.push(image, *struct.unpack("<d", message[:8]))
        return [pytest.approx(asdict(gloss), abs=2e-3) for gloss in glosses + session.finish()]


def send(socket, *messages):
    with suppress(ConnectionClosed):  # The server may refuse one message before the next has been sent.
        for message in messages:
            socket.send(message)


def test_a_stream_gives_the_glosses_of_a_live_session(server, model, frames, answers):
    with server.stream("?skip=false") as socket:
        send(socket, *frames, "end")
        messages = answers(socket)
    assert of_type(messages, "gloss") == live_session(model, frames)
    assert " ".join(each["text"] for each in of_type(messages, "gloss")) == SENTENCE
    assert [each["time"] for each in of_type(messages, "keypoints")] == pytest.approx(100 + np.arange(len(frames)) / 25)
    guesses = [each["glosses"] for each in of_type(messages, "provisional")]
    assert any(guesses)
    assert guesses[-1] == []
    assert (messages[-1], socket.close_code) == ({"type": "end", "frames": len(frames), "skipped": 0}, 1000)


def test_an_isolated_model_with_no_keypoints_and_a_threshold(serving, isolated, demo, video, frames, answers):
    """Its weights are untrained, so only a threshold of 0 lets a gloss through."""
    model = slrdeploy.load(isolated / "exported", "onnx-cpu", threshold=0)
    with serving("--threshold", 0, model=isolated / "exported") as server, server.stream("?skip=false") as socket:
        send(socket, *frames, "end")
        messages = answers(socket)
        assert server.ask("/v1/model").json()["skeleton"] is None
        assert server.ask("/v1/recognize", video).json()["text"] == model.recognize(demo / "video.mp4").text
    assert of_type(messages, "gloss") == live_session(model, frames) != []
    assert {each["points"] for each in of_type(messages, "keypoints")} == {None}


def test_a_client_that_is_too_fast_for_the_server_is_told_what_was_skipped(server, answers):
    """The frames claim to be 2 ms apart, and each takes tens of times as long to decode."""
    _, large = cv2.imencode(".jpg", np.zeros((2160, 4096, 3), np.uint8), [cv2.IMWRITE_JPEG_PROGRESSIVE, 1])
    times = np.arange(150) * 0.002
    with server.stream() as socket:
        send(socket, *(frame_message(time, large.tobytes()) for time in times), "end")
        messages = answers(socket)
    skips, end = of_type(messages, "skipped"), messages[-1]
    assert sum(each["frames"] for each in skips) == end["skipped"] == len(times) - end["frames"] > 0
    assert all(((times >= each["start"]) & (times <= each["end"])).sum() == each["frames"] for each in skips)


def test_bad_frames_end_a_stream_with_the_cause(server, frames, answers):
    jpeg = frames[0][8:]
    size = jpeg.index(b"\xff\xc0") + 5

    def claiming(side):
        return frame_message(0, jpeg[:size] + struct.pack(">HH", side, side) + jpeg[size + 4 :])

    for messages, cause in [
        (["stop"], "the only text message is `end`"),
        ([b""], "little-endian float64"),
        ([jpeg], "little-endian float64"),
        ([frame_message(float("nan"), jpeg)], "found nan"),
        ([frames[1], frames[0]], "must increase"),
        ([frame_message(0, jpeg), frame_message(33, jpeg)], "in seconds"),
        ([frames[0][:2000]], "not a whole JPEG"),
        ([claiming(4000)], "over the limit"),
        ([claiming(60000)], "over the limit"),
    ]:
        with server.stream() as socket:
            send(socket, *messages)
            assert cause in answers(socket)[-1]["error"]
        assert socket.close_code == 1008


def test_damaged_frames_are_read_or_refused_and_never_the_servers_fault(server, frames, answers):
    rng, codes = random.Random(0), set()
    for _ in range(60):
        frame = bytearray(frames[0])
        for _ in range(3):
            frame[rng.randrange(10, 700)] = rng.randrange(256)
        with server.stream() as socket:
            send(socket, bytes(frame), "end")
            answers(socket)
        codes.add(socket.close_code)
    assert codes == {1000, 1008}


def test_frames_may_change_size_or_be_grey_and_a_stream_may_be_empty(server, answers):
    turned = jpeg_of(np.zeros((64, 48, 3), np.uint8))
    grey = cv2.imencode(".jpg", np.zeros((48, 64), np.uint8))[1].tobytes()
    for jpegs in ([], [grey, turned, grey]):
        with server.stream("?skip=false") as socket:
            send(socket, *(frame_message(at / 25, jpeg) for at, jpeg in enumerate(jpegs)), "end")
            assert answers(socket)[-1] == {"type": "end", "frames": len(jpegs), "skipped": 0}


def test_sigterm_finishes_what_is_under_way(serving, model, video, frames, answers, eventually):
    with serving() as server, server.stream("?skip=false") as socket:
        with server.start_upload(video[:100], len(video), "/v1/recognize?format=text") as upload:
            send(socket, *frames[:40])
            eventually(lambda: server.metric("slrdeploy_frames_total") == 40)
            server.process.terminate()
            messages = answers(socket)
            upload.sendall(video[100:])
            assert upload.makefile().read().endswith(SENTENCE + "\n")
        assert of_type(messages, "gloss") == live_session(model, frames[:40]) != []
        assert (messages[-1]["type"], socket.close_code, server.process.wait(60)) == ("end", 1012, 0)
