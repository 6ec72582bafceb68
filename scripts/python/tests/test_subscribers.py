"""Freshness, validity and signs of life, against a publisher that sends just what each test needs."""

import struct
import threading
import time

import handmade
import pytest
from programs import PATIENCE_S, wait_until

import phasediv
from phasediv.waiting import DaemonClock

BRIEFLY_S = 0.05
GENEROUS_AGE_S = 30


@pytest.fixture
def publisher(context, folder):
    return handmade.Publisher(context, f"ipc://{folder}/out")


@pytest.fixture
def subscribe(request):
    def subscribe(publisher, kind=phasediv.Results, **options):
        subscriber = kind(
            publisher.endpoint, **({} if kind is phasediv.Heartbeats else {"max_age_s": GENEROUS_AGE_S}) | options
        )
        request.addfinalizer(subscriber.close)
        publisher.await_subscriber()
        return subscriber

    return subscribe


def read_up_to_heartbeat(results):
    """Every result that `newest` gives until it has come across a heartbeat."""
    given = []

    def look():
        try:
            given.append(results.newest(0).sequence)
        except phasediv.Timeout:
            pass
        return results.daemon

    wait_until(look, "the heartbeat")
    return given


def test_newest_gives_the_last_and_only_once(publisher, subscribe):
    results = subscribe(publisher)
    publisher.send(*(handmade.result(sequence) for sequence in (1, 2, 3)), handmade.heartbeat())
    given = read_up_to_heartbeat(results)
    assert given[-1] == 3 and given == sorted(set(given))
    with pytest.raises(phasediv.Timeout, match='state is "running"') as failure:
        results.newest(0)
    assert not isinstance(failure.value, phasediv.NoDaemon)


@pytest.mark.parametrize(
    ("fields", "words", "options"),
    [
        ({60: ("I", 1), 64: ("B", 0)}, r"invalid \(no_light\)", None),
        ({144: ("3H", 99, 2, 3)}, "basis_99", None),
        ({60: ("I", 1 << 10)}, "late", {"accept_late": True}),
        ({65: ("B", 1)}, "replayed", {"accept_replayed": True}),
    ],
)
def test_an_unusable_result_is_given_only_on_request(publisher, subscribe, fields, words, options):
    wary, willing = subscribe(publisher), subscribe(publisher, **(options or {}))
    publisher.send(handmade.result(fields=fields))
    assert willing.newest(PATIENCE_S, usable_only=options is not None).sequence == 1

    def objection():
        with pytest.raises(phasediv.Timeout) as failure:
            wary.newest(0)
        return "no usable" in str(failure.value) and failure

    wait_until(objection, "the result").match(words)


def test_an_invalid_result_is_given_for_its_dither(publisher, subscribe):
    results = subscribe(publisher)
    dither = handmade.block(11, struct.pack("<3H2x3f4x", 1, 2, 3, 0, 0, 20))
    publisher.send(handmade.result(fields={60: ("I", 1 << 25), 64: ("B", 0)}, blocks=dither, values=(0,) * 6))
    result = results.newest(PATIENCE_S)
    assert (result.flags, result.residual_nm, list(result.dither_nm)) == (("no_diversity",), None, [0, 0, 20])


def test_an_old_result_is_dropped_by_newest_and_given_by_receive(publisher, subscribe):
    results, logger = subscribe(publisher), subscribe(publisher)
    publisher.send(handmade.result(age_s=2 * GENEROUS_AGE_S), handmade.heartbeat())
    assert read_up_to_heartbeat(results) == []
    assert logger.receive(PATIENCE_S).sequence == 1


def test_age_counts_from_the_exposure_and_only_the_default_allows_for_a_slow_bench(publisher, subscribe):
    def read_out(sequence, readout_s, grace_s):
        age = struct.pack("<II", int(1e6 * readout_s), int(1e6 * grace_s))
        return handmade.result(sequence, blocks=handmade.block(9, age))

    default, strict = subscribe(publisher, max_age_s="auto"), subscribe(publisher)
    slow = read_out(1, 2 * GENEROUS_AGE_S, 4 * GENEROUS_AGE_S)
    publisher.send(slow)
    assert default.newest(PATIENCE_S).age_us == 2e6 * GENEROUS_AGE_S
    waited = handmade.result(3, fields={68: ("I", 2_000_000 * GENEROUS_AGE_S)})
    publisher.send(read_out(2, 2 * GENEROUS_AGE_S, 0), waited, handmade.heartbeat())
    assert read_up_to_heartbeat(default) == read_up_to_heartbeat(strict) == []


def test_over_tcp_a_message_that_waited_shows_its_age():
    clock = DaemonClock("tcp://sensor.example:5")
    assert clock.local_s(1, 5000 * 10**9, 100.0) == 100
    assert clock.local_s(1, 5001 * 10**9, 111.0) == pytest.approx(101, abs=0.02)
    assert clock.local_s(2, 7 * 10**9, 200.0) == 200  # the daemon's machine has started anew


def test_over_tcp_a_result_that_the_network_held_up_is_dropped(context, subscribe):
    publisher = handmade.Publisher(context, "tcp://127.0.0.1:*")
    results, run = subscribe(publisher), {16: ("Q", 7)}
    publisher.send(handmade.result(1, age_s=-1000, fields=run))
    assert results.newest(PATIENCE_S).sequence == 1
    publisher.send(handmade.result(2, age_s=2 * GENEROUS_AGE_S - 1000, fields=run), handmade.heartbeat())
    assert read_up_to_heartbeat(results) == []
    publisher.send(handmade.result(3, age_s=-1000, fields=run))
    assert results.newest(PATIENCE_S).sequence == 3


def test_over_tcp_age_runs_from_the_last_look(context, subscribe):
    publisher = handmade.Publisher(context, "tcp://127.0.0.1:*")
    results = subscribe(publisher, max_age_s=0.2)
    publisher.send(handmade.result(1))
    time.sleep(0.5)
    publisher.send(handmade.heartbeat())
    assert read_up_to_heartbeat(results) == []

    def fresh():
        publisher.send(handmade.result(2, age_s=1000))  # another machine's clock says nothing
        try:
            return results.newest(BRIEFLY_S)
        except phasediv.Timeout:
            return None

    assert wait_until(fresh, "a result").sequence == 2


def test_a_long_backlog_is_thrown_away_whole(publisher, subscribe):
    results = subscribe(publisher)
    publisher.send(*(handmade.result(sequence) for sequence in range(1, 201)))
    time.sleep(0.3)
    try:
        given = results.newest(0).sequence
    except phasediv.Timeout:
        publisher.await_subscriber()
        publisher.send(handmade.result(500))
        assert results.newest(PATIENCE_S).sequence == 500
    else:
        assert given < 128  # on a loaded machine no backlog had formed yet


def test_no_daemon_is_told_from_no_results(publisher, subscribe):
    beats = subscribe(publisher, phasediv.Heartbeats)
    with pytest.raises(phasediv.NoDaemon):
        beats.newest(0)
    for heartbeat, is_alive in [({}, True), ({"state": 4}, False), ({"state": 5}, True), ({"age_s": 3}, False)]:
        publisher.send(handmade.result(), handmade.heartbeat(**heartbeat))
        assert beats.receive(PATIENCE_S).counters == {"received": 7, "published": 5}
        assert (beats.daemon is not None) == is_alive


def test_a_loop_gets_only_valid_results_and_ends_without_a_daemon(publisher, subscribe):
    loop = iter(subscribe(publisher))
    publisher.send(handmade.heartbeat(), handmade.result(1, fields={64: ("B", 0)}), handmade.result(2))
    assert next(loop).sequence == 2
    publisher.send(handmade.result(3, fields={64: ("B", 0)}), handmade.heartbeat(state=4))
    with pytest.raises(phasediv.NoDaemon):
        next(loop)


@pytest.mark.parametrize(
    "other",
    [
        {"fields": {144: ("3H", 2, 2, 3)}, "blocks": handmade.block(4, b"\2\0\0\0a.fits".ljust(64, b"\0"))},
        {"fields": {144: ("3H", 1, 2, 3)}},
        {"values": range(8)},
    ],
    ids=["planes", "basis", "count"],
)
def test_a_loop_ends_when_the_modes_change_their_meaning(publisher, subscribe, other):
    loop = iter(subscribe(publisher))
    for sequence, name in enumerate((b"a.fits", b"renamed.fits"), 1):
        label = handmade.block(4, (b"\1\0\0\0" + name).ljust(64, b"\0"))
        publisher.send(handmade.result(sequence, fields={144: ("3H", 2, 2, 3)}, blocks=label))
        assert next(loop).sequence == sequence
    publisher.send(handmade.result(3, **other))
    with pytest.raises(phasediv.ConfigError, match="were modes 2 to 4 in the file basis of checksum 00000001"):
        next(loop)


def test_a_flood_does_not_outlast_the_timeout(publisher, subscribe):
    results = subscribe(publisher)
    done = threading.Event()

    def flood():
        while not done.wait(0.0005):
            publisher.send(*[handmade.heartbeat()] * 200)

    thread = threading.Thread(target=flood)
    thread.start()
    try:
        for call in (results.receive, results.newest):
            with pytest.raises(phasediv.Timeout):
                call(BRIEFLY_S)
    finally:
        done.set()
        thread.join()


def test_reading_goes_on_after_a_bad_or_unknown_message(publisher, subscribe):
    results = subscribe(publisher)
    publisher.send(b"junk", handmade.message(77, 16, {}), handmade.result(2))
    with pytest.raises(phasediv.InputError, match="cannot be read"):
        results.receive(PATIENCE_S)
    assert results.receive(PATIENCE_S).sequence == 2


def test_frames_of_different_pairs_are_never_joined(publisher, subscribe):
    pairs = subscribe(publisher, phasediv.Pairs)
    publisher.send(handmade.image(1, 3), handmade.image(2, 4))
    publisher.send(handmade.image(3, 3), handmade.image(3, 4, {16: ("Q", 9)}))  # of another run
    publisher.send(handmade.image(4, 3, value=10), handmade.image(4, 4, value=20))
    pair = pairs.receive(PATIENCE_S)
    assert (pair.sequence, pair.frames[0][0, 0], pair.frames[1][0, 0]) == (4, 10, 20)
