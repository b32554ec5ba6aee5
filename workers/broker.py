"""Direct questions to Redis."""

import redis

from db.errors import SetupError

_MARKER = "hepaflow:installation"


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
