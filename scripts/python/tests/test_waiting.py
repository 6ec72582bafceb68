"""Timeouts, on a clock that the test moves."""

from types import SimpleNamespace

from phasediv import waiting


def test_a_hold_up_past_the_deadline_leaves_one_more_look(monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: 10.0)
    monkeypatch.setattr(waiting, "time", clock)
    waits_ms = waiting.Deadline(1).waits_ms()
    assert next(waits_ms) == 100
    clock.monotonic = lambda: 12.0
    assert list(waits_ms) == [0]
    assert list(waiting.Deadline(0).waits_ms()) == [0]
