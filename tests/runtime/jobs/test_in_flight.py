import threading

import cv2
import pytest

from slrdeploy.runtime.jobs.threads import in_flight


@pytest.fixture(autouse=True)
def three_opencv_threads():
    before = cv2.getNumThreads()
    cv2.setNumThreads(3)
    yield
    cv2.setNumThreads(before)


def threads_seen(count):
    return in_flight(lambda _: cv2.getNumThreads(), range(count), cores=2)


@pytest.mark.parametrize(("count", "seen"), [(0, []), (1, [3]), (2, [1, 1])])
def test_opencv_has_one_thread_only_while_several_videos_are_in_flight(count, seen):
    assert list(threads_seen(count)) == seen
    assert cv2.getNumThreads() == 3


def test_the_last_of_two_overlapping_batches_puts_opencv_back_even_if_it_is_abandoned():
    first, second = threads_seen(20), threads_seen(20)
    assert next(first) == next(second) == 1
    assert list(first) == [1] * 19
    assert cv2.getNumThreads() == 1
    second.close()
    assert cv2.getNumThreads() == 3


def test_the_first_video_starts_before_a_slow_iterator_gives_the_second():
    started = threading.Event()

    def slow():
        yield "first"
        yield started.wait(30)

    assert list(in_flight(lambda item: started.set() or item, slow(), cores=2)) == ["first", True]
