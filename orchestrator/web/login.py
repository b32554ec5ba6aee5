"""Logins and sessions. Sessions live in this process, so a restart ends them all."""

import secrets
import threading
import time
from dataclasses import dataclass, field

from hepaflow.db import accounts
from hepaflow.db.installation import Installation

SHARED_USER = "hepaflow"

_IDLE_SECONDS = 3600
_MOST_FAILURES, _LOCK_SECONDS = 10, 60


@dataclass
class Session:
    """`secret` is the account's at login. `form_token` must come with each change."""

    name: str
    secret: str
    form_token: str = field(default_factory=secrets.token_urlsafe)
    used_at: float = field(default_factory=time.monotonic)


class Logins:
    """The shared user ends for good with the first named one."""

    def __init__(self, site: Installation, shared_password: str) -> None:
        self._site, self._shared = site, {SHARED_USER: accounts.new_secret(shared_password)}
        self._sessions: dict[str, Session] = {}
        self._failures: dict[str, list[float]] = {}
        self._one_at_a_time = threading.Lock()

    def _secrets(self) -> dict[str, str]:
        with self._site.engine.connect() as connection:
            return accounts.secrets_by_name(connection) if accounts.were_ever_made(connection) else self._shared

    def check(self, name: str, password: str) -> Session | None:
        """An unknown name takes as long as a known one. After too many failures, even the right password waits."""
        secret = self._secrets().get(name)
        with self._one_at_a_time:
            fits = accounts.fits(password, secret or self._shared[SHARED_USER])
            if secret is None:
                return None
            recent = [at for at in self._failures.get(name, []) if time.monotonic() - at < _LOCK_SECONDS]
            if len(recent) >= _MOST_FAILURES:
                return None
            self._failures[name] = [] if fits else [*recent, time.monotonic()]
        return Session(name, secret) if fits else None

    def open(self, session: Session) -> str:
        self._sessions = {key: each for key, each in list(self._sessions.items()) if _is_fresh(each)}
        self._sessions[key := secrets.token_urlsafe()] = session
        return key

    def find(self, key: str) -> Session | None:
        """A session ends when its account is removed or gets another password."""
        session = self._sessions.get(key)
        if session is None or not _is_fresh(session) or self._secrets().get(session.name) != session.secret:
            return None
        session.used_at = time.monotonic()
        return session

    def close(self, key: str) -> None:
        self._sessions.pop(key, None)


def _is_fresh(session: Session) -> bool:
    return time.monotonic() - session.used_at < _IDLE_SECONDS
