import numpy as np

from slrdeploy.runtime.tracking.thumbnail import Thumbnail

CORNER, CELL = 100 + 50j, 4


def with_a_thing_at(x, y):
    image = np.full((40, 60, 3), 90, np.uint8)
    image[y - 3 : y + 3, x - 3 : x + 3] = np.random.default_rng(1).integers(150, 256, (6, 6, 3))
    return Thumbnail(image, CORNER, CELL)


def test_a_thing_is_found_where_it_went_also_at_the_edges():
    rng = np.random.default_rng(0)
    for _ in range(100):
        start = rng.integers(3, (57, 37))
        end = np.clip(start + rng.integers(-8, 9, 2), 3, (57, 37))
        shift = with_a_thing_at(*end).shift(
            with_a_thing_at(*start), CORNER + CELL * complex(*start), 6 * CELL, 8 * CELL
        )
        assert shift == CELL * complex(*(end - start))


def test_change_is_counted_only_where_it_is_and_outside_the_picture_there_is_none():
    before, after = with_a_thing_at(10, 10), with_a_thing_at(10, 30)
    assert after.change(before) == 72
    places = [CORNER + CELL * place for place in (10 + 10j, 40 + 10j, -50 - 50j, 500 + 500j)]
    assert [after.change_around(before, place, 5 * CELL) for place in places] == [36, 0, 0, 0]
    assert after.shift(before, places[-1], 6 * CELL, 8 * CELL) == 0


def test_thumbnails_of_different_parts_of_a_frame_count_as_changed():
    here = with_a_thing_at(10, 10)
    assert Thumbnail(here.image, 0, CELL).change(here) == np.inf
