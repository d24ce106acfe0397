"""Which queues a worker polls, and when."""

import asyncio

import pytest

from verilane.fleet.offers import needs_met
from verilane.fleet.room import Room


async def turns(room, *needs):
    waiting = [asyncio.create_task(room.turn(each)) for each in needs]
    await asyncio.sleep(0)
    return waiting


async def granted(waiting):
    await asyncio.sleep(0)
    return [each.done() for each in waiting]


def test_a_ladder_counts_against_the_cap_of_each_rung():
    room = Room(3, {"a": 1, "b": 2})
    with room.seat(["a", "b"]):
        assert [room.fits(each) for each in (["a"], ["b"], [], ["unoffered"])] == [False, True, True, False]
        with room.seat(["b"]), room.seat([]):
            assert not room.fits([])
    assert room.fits(["a", "b"])


@pytest.mark.anyio
async def test_one_free_seat_goes_to_each_queue_in_turn(monkeypatch):
    monkeypatch.setattr("verilane.fleet.room._MOMENT_SECONDS", 600)
    room = Room(1, {"a": 1})
    waiting = await turns(room, [], ["a"], [])
    assert await granted(waiting) == [True, False, False]
    with room.seat([]):
        assert await granted(waiting) == [True, False, False]
    assert await granted(waiting) == [True, True, False]
    waiting[2].cancel()


@pytest.mark.anyio
async def test_an_idle_queue_does_not_keep_the_seat(monkeypatch):
    monkeypatch.setattr("verilane.fleet.room._MOMENT_SECONDS", 0)
    room = Room(1, {"a": 1})
    await asyncio.wait_for(asyncio.gather(*await turns(room, ["a"], [])), 60)
    assert room.jobs == 0


def test_every_set_of_offers_has_a_queue_until_they_are_too_many():
    assert needs_met(["a", "b"]) == [(), ("a",), ("b",), ("a", "b")]
    assert [len(needs_met("abcdefghijklmnopq"[:n])[-1]) for n in (7, 8, 15, 16)] == [7, 3, 2, 1]
