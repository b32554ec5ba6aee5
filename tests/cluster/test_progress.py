from types import SimpleNamespace

from hepaflow.orchestrator import progress


def logged(monkeypatch, capsys, ends):
    """The lines for jobs that end at those seconds, when they are counted every second."""
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.now))
    with progress.progress("Work", len(ends)) as show:
        for clock.now in range(max(ends) + 1):
            show(sum(end <= clock.now for end in ends))
    return capsys.readouterr().err.splitlines()


def test_the_time_left_is_right_for_long_jobs(monkeypatch, capsys):
    assert logged(monkeypatch, capsys, [100, 200, 300, 400]) == [
        "Work: 0 of 4",
        "Work: 1 of 4",
        "Work: 2 of 4, 0:03:20 left",
        "Work: 3 of 4, 0:01:40 left",
        "Work: 4 of 4, 0:00:00 left",
    ]


def test_a_slow_start_is_no_part_of_the_pace(monkeypatch, capsys):
    lines = logged(monkeypatch, capsys, list(range(61, 161)))
    assert lines[:3] == ["Work: 0 of 100", "Work: 1 of 100", "Work: 12 of 100, 0:01:28 left"]
