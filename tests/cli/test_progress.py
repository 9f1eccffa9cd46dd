from types import SimpleNamespace

from graphrec import Progress
from graphrec_cli import terminal


def test_a_log_shows_steps_that_take_minutes(monkeypatch, capsys):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(terminal, "time", clock)
    monkeypatch.setattr(terminal.errors, "get_time", clock.monotonic)
    with terminal.showing_progress() as show:
        for step in range(1, 4):
            clock.now += 120
            show(Progress("Training", step, 10))
    assert "Training: 30%, 840 s left" in capsys.readouterr().err
