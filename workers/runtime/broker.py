"""Direct questions to Redis."""

from urllib.parse import parse_qsl, urlsplit

import kombu.exceptions
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from hepaflow.db.errors import SetupError
from hepaflow.db.jobs import PRIORITIES

_MARKER = "hepaflow:installation"
_MALFORMED = "The broker URL is malformed. Write it as redis://:password@host:6379/0, or with rediss:// for TLS."


def address(url: str) -> tuple[str, dict[str, str | bool] | None]:
    """The URL without its options, and its TLS options. The server's certificate is always verified."""
    try:
        is_whole = (parts := urlsplit(url)).scheme in ("redis", "rediss") and parts.port != 0 and parts.hostname
    except ValueError:  # Its text may quote a part of the password.
        is_whole = False
    if not is_whole:
        raise SetupError(_MALFORMED)
    options = dict(parse_qsl(parts.query))
    if unknown := options.keys() - {"ssl_ca_certs", "ssl_certfile", "ssl_keyfile"}:
        raise SetupError(f"The broker URL has {min(unknown)}. It takes ssl_ca_certs, ssl_certfile and ssl_keyfile.")
    if options and parts.scheme != "rediss":
        raise SetupError("The broker URL has options for TLS, so it must start with rediss://.")
    verified: dict[str, str | bool] = {"ssl_cert_reqs": "required", "ssl_check_hostname": True, **options}
    return parts._replace(query="").geturl(), verified if parts.scheme == "rediss" else None


def outage(error: BaseException) -> str | None:
    is_ours = isinstance(error, redis.RedisError | kombu.exceptions.OperationalError)
    return f"The broker cannot be used: {str(error).rstrip('.')}." if is_ours else None


class Broker:
    """Refuses a Redis whose job ids mean another database's jobs."""

    def __init__(self, url: str, installation: str) -> None:
        self._installation = installation
        try:
            plain, tls = address(url)
            timeouts = {"socket_timeout": 10, "socket_connect_timeout": 10, "retry": Retry(NoBackoff(), 0)}
            self._client = redis.Redis.from_url(plain, decode_responses=True, **timeouts, **tls or {})
            self.lengths("cpu")
        except ValueError:
            raise SetupError(_MALFORMED) from None
        except redis.RedisError as error:
            raise SetupError(f"{outage(error)} Check HEPAFLOW_BROKER_URL.") from None

    def lengths(self, queue: str) -> dict[int, int]:
        """By priority. It also marks a Redis that has come back empty as ours again."""
        asked = self._client.pipeline(transaction=False)
        asked.set(_MARKER, self._installation, nx=True)
        asked.get(_MARKER)
        for priority in PRIORITIES:
            asked.llen(f"{queue}\x06\x16{priority}" if priority else queue)  # As kombu names its lists.
        _, owner, *lengths = asked.execute()
        if owner != self._installation:
            raise SetupError("The broker serves another installation. Give this one its own Redis database number.")
        return dict(zip(PRIORITIES, lengths, strict=True))

    def close(self) -> None:
        self._client.close()
