"""`hepaflow up`: every service on this machine, each started again when it dies."""

import contextlib
import fcntl
import os
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from urllib.parse import urlsplit

import psutil
from filelock import FileLock, Timeout

from hepaflow.db.errors import SetupError
from hepaflow.orchestrator.progress import say
from hepaflow.orchestrator.services import listening, passwords, processes
from hepaflow.orchestrator.settings import PRIVATE_BROKER, Settings
from hepaflow.orchestrator.workspace import open_site
from hepaflow.workers.runtime.broker import Broker

_STEADY_SECONDS = 30
"""One that dies sooner than this waits twice as long as last time before its next start, up to this."""


@dataclass
class Service:
    """`given` goes to its standard input, where other users cannot read it."""

    name: str
    command: list[str]
    given: bytes = b""
    process: subprocess.Popen[bytes] | None = None
    started_at: float = 0
    due_at: float = 0
    pause: float = 0.25

    def tend(self) -> None:
        now = time.monotonic()
        if self.process and (status := self.process.poll()) is not None:
            self.pause = 0.5 if now - self.started_at > _STEADY_SECONDS else min(2 * self.pause, _STEADY_SECONDS)
            say(f"{self.name} {processes.ending(status)}, and starts again in {self.pause:g} s.")
            self.process, self.due_at = None, now + self.pause
        if self.process is None and now >= self.due_at:
            self.process, self.started_at = processes.start(self.command, stdin=subprocess.PIPE), now
            assert self.process.stdin
            with contextlib.suppress(BrokenPipeError), self.process.stdin as pipe:
                pipe.write(self.given)


def up(settings: Settings) -> None:
    if not settings.broker_url and not shutil.which("redis-server"):
        raise SetupError("redis-server is not on the PATH. Install it, as with `sudo apt install redis-server`.")
    installation = open_site(settings, create=True).join()
    signal.signal(signal.SIGHUP, signal.default_int_handler)
    with contextlib.ExitStack() as stack, contextlib.suppress(KeyboardInterrupt):
        try:
            stack.enter_context(FileLock(settings.workspace / "up.lock", timeout=0))
        except Timeout:
            raise SetupError("`hepaflow up` is already running in this workspace.") from None
        for name in "flower", "web":
            listening.listen(settings, name).close()
        if settings.broker_url:
            Broker(settings.broker_url, installation).close()
        broker = [] if settings.broker_url else [stack.enter_context(_private_redis(settings, installation))]
        services = list(_services(settings))
        stack.callback(_stop, services)
        say("Other hepaflow commands in this workspace now use these services. Ctrl-C stops them.")
        while True:
            for service in broker + services:
                service.tend()
            time.sleep(0.2)


def _services(settings: Settings) -> Iterator[Service]:
    yield Service("The scheduler", processes.hepaflow(settings, "scheduler"))
    yield Service("The CPU worker", processes.hepaflow(settings, "worker", "cpu", "--slots", settings.slot_count))
    if find_spec("torchvision"):
        yield Service("The GPU worker", processes.hepaflow(settings, "worker", "gpu", "--standby"))
    else:
        say("torch is not installed, so no GPU worker is started.")
    yield Service("Flower", processes.hepaflow(settings, "flower"))
    yield Service("The web server", processes.hepaflow(settings, "web"))


def _free_port(port: int) -> int:
    with socket.create_server(("127.0.0.1", port)) as probe:
        return int(probe.getsockname()[1])


@contextlib.contextmanager
def _private_redis(settings: Settings, installation: str) -> Iterator[Service]:
    """It keeps its port and password where it can, so that a run outlasts a restart. It stores nothing."""
    password, note = passwords.password(settings.workspace, "redis"), settings.workspace / PRIVATE_BROKER
    try:
        port = _free_port(urlsplit(note.read_text()).port or 0)
    except OSError:
        port = _free_port(0)
    lines = "bind 127.0.0.1", f"port {port}", f"requirepass {password}", 'save ""', "loglevel warning"
    redis = Service("Redis", ["redis-server", "-"], "\n".join(lines).encode())
    url = f"redis://:{password}@127.0.0.1:{port}/0"
    try:
        redis.tend()
        _wait_for(url, installation)
        say(f"Redis: 127.0.0.1:{port}")
        with os.fdopen(os.open(note, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
            print(url, end="", file=file, flush=True)
            fcntl.flock(file, fcntl.LOCK_EX)  # This is how other commands tell that it is in use.
            yield redis
    finally:
        _stop([redis])


def _wait_for(url: str, installation: str) -> None:
    for _ in range(100):
        with contextlib.suppress(SetupError):
            return Broker(url, installation).close()
        time.sleep(0.1)
    return Broker(url, installation).close()


def _stop(services: list[Service]) -> None:
    """Workers end their jobs first. Another signal ends everything at once."""
    running = [psutil.Process(each.process.pid) for each in services if each.process and each.process.poll() is None]
    family = list(running)
    try:
        for process in running:
            family += process.children(recursive=True)
            process.terminate()
        if psutil.wait_procs(running, 3)[1]:
            say("Waiting for the running jobs. Ctrl-C again stops them at once, and nothing is lost.")
            psutil.wait_procs(running)
    except KeyboardInterrupt:
        pass
    finally:
        for process in family:
            with contextlib.suppress(psutil.Error):
                process.kill()
