"""Who may log in to the web pages."""

import hashlib
import hmac
import secrets

from sqlalchemy import Connection, select

from hepaflow.db.rows import set_setting, setting, upsert
from hepaflow.db.tables import accounts


def _hashed(password: str, salt: str) -> str:
    return f"{salt}:{hashlib.scrypt(password.encode(), salt=salt.encode(), n=1 << 14, r=8, p=5).hex()}"


def new_secret(password: str) -> str:
    return _hashed(password, secrets.token_hex(16))


def fits(password: str, secret: str) -> bool:
    return hmac.compare_digest(_hashed(password, secret.partition(":")[0]), secret)


def set_password(connection: Connection, name: str, password: str) -> None:
    upsert(connection, accounts, ["name"], [{"name": name, "secret": new_secret(password)}])
    set_setting(connection, "accounts", True)


def were_ever_made(connection: Connection) -> bool:
    return bool(setting(connection, "accounts"))


def remove(connection: Connection, name: str) -> bool:
    return bool(connection.execute(accounts.delete().where(accounts.c.name == name)).rowcount)


def secrets_by_name(connection: Connection) -> dict[str, str]:
    return dict(connection.execute(select(accounts.c.name, accounts.c.secret).order_by(accounts.c.name)).all())
