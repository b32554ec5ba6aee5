"""Direct questions to Redis."""

import contextlib
import threading
import time

import redis

from db.errors import SetupError

_MARKER = "hepaflow:installation"
_PRESENT = "hepaflow:worker:{}"


def join_broker(url: str, installation: str) -> redis.Redis:
    """Connect, and refuse a broker whose job ids mean another database's jobs."""
    try:
        client = redis.Redis.from_url(url, socket_timeout=30, socket_connect_timeout=10, decode_responses=True)
        client.set(_MARKER, installation, nx=True)
        owner = client.get(_MARKER)
    except ValueError:
        raise SetupError("The broker URL is malformed. Write it as redis://:password@host:6379/0.") from None
    except redis.RedisError as error:
        raise SetupError(f"The broker cannot be reached: {error} Check HEPAFLOW_BROKER_URL.") from None
    if owner != installation:
        raise SetupError("The broker serves another installation. Give this one its own Redis database number.")
    return client


def keep_showing(client: redis.Redis, queue: str) -> None:
    """For as long as this process lives, let `has_worker` see it."""

    def show() -> None:
        while True:
            with contextlib.suppress(redis.RedisError):
                client.set(_PRESENT.format(queue), 1, ex=15)
            time.sleep(5)

    threading.Thread(target=show, daemon=True).start()


def has_worker(client: redis.Redis, queue: str) -> bool:
    return bool(client.exists(_PRESENT.format(queue)))
