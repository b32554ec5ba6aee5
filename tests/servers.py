"""Real Redis, PostgreSQL and Orthanc servers on loopback, which can be stopped and started again."""

import contextlib
import io
import json
import os
import shutil
import socket
import subprocess
import tempfile
import uuid
import zipfile
from pathlib import Path

import psycopg
import redis
import requests

from tests.users import wait_until

# Below those that the system hands out, and each test process has its own, so none is taken while its server is down.
_FIRST_PORT = 20_000 + 1000 * int(os.environ.get("PYTEST_XDIST_WORKER", "gw11")[2:])
_PORTS = iter(range(_FIRST_PORT, _FIRST_PORT + 1000))


def program(name):
    if not (found := shutil.which(name)):
        raise FileNotFoundError(f"{name} is not on the PATH. `make test` fetches it.")
    return found


def free_port():
    for port in _PORTS:
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise OSError("No port is left.")


def certificate(folder):
    """A self-signed one for 127.0.0.1, and its key."""
    files = Path(folder, "server.crt"), Path(folder, "server.key")
    subject = "-subj", "/CN=127.0.0.1", "-addext", "subjectAltName=IP:127.0.0.1"
    command = (
        "openssl",
        "req",
        "-x509",
        "-newkey",
        "rsa:2048",
        "-nodes",
        *subject,
        "-out",
        files[0],
        "-keyout",
        files[1],
    )
    subprocess.run(command, check=True, capture_output=True)
    return files


class Redis(contextlib.ExitStack):
    def __init__(self, tls=False):
        super().__init__()
        self.port, self.password = free_port(), uuid.uuid4().hex
        self._folder = self.enter_context(tempfile.TemporaryDirectory())
        self._listening, self.url = ["--port", self.port], f"redis://:{self.password}@127.0.0.1:{self.port}/0"
        if tls:
            public, key = certificate(self._folder)
            self._listening = ["--port", 0, "--tls-port", self.port, "--tls-auth-clients", "no"]
            self._listening += ["--tls-cert-file", public, "--tls-key-file", key]
            self.url = self.url.replace("redis:", "rediss:") + f"?ssl_ca_certs={public}"
        self.client = self.enter_context(redis.Redis.from_url(self.url))
        self.callback(self.stop)
        self.start()

    def start(self):
        options = ["--bind", "127.0.0.1", *self._listening, "--save", "", "--requirepass", self.password]
        command = [program("redis-server"), *map(str, options)]
        self._process = subprocess.Popen(command, cwd=self._folder, stdout=subprocess.DEVNULL)
        wait_until(self.client.ping, ignoring=redis.ConnectionError)

    def stop(self):
        self._process.kill()
        self._process.wait()

    def messages(self):
        return [message for key in self.client.scan_iter("[cg]pu*") for message in self.client.lrange(key, 0, -1)]


class PostgreSQL(contextlib.ExitStack):
    """It takes TLS, and does without too."""

    def __init__(self, durable=False):
        super().__init__()
        self._folder = self.enter_context(tempfile.TemporaryDirectory(prefix="hepaflow-postgresql-"))
        self.port, self.password, self._durable = free_port(), uuid.uuid4().hex, durable
        self.url = f"postgresql://hepaflow:{self.password}@127.0.0.1:{self.port}"
        self.certificate, self._key = certificate(self._folder)
        Path(self._folder, "password").write_text(self.password)
        self._owner = {"user": "nobody"} if os.geteuid() == 0 else {}  # PostgreSQL refuses to run as root.
        for path in (self._folder, *Path(self._folder).iterdir()) if self._owner else ():
            shutil.chown(path, "nobody")
        self._run("initdb", "-U", "hepaflow", "-E", "UTF8", "-A", "scram-sha-256", "--pwfile=password", "--no-sync")
        self.callback(self.stop, check=False)
        self.start()

    def _run(self, name, *arguments, check=True):
        command = [program(name), "-D", f"{self._folder}/data", *arguments]
        subprocess.run(command, cwd=self._folder, check=check, stdout=subprocess.DEVNULL, **self._owner)

    def start(self):
        options = (
            f"-h 127.0.0.1 -p {self.port} -k '' -l -c ssl_cert_file={self.certificate} -c ssl_key_file={self._key}"
        )
        self._run("pg_ctl", "start", "-w", "-l", "log", "-o", options + ("" if self._durable else " -F"))

    def stop(self, check=True):
        """As in a crash."""
        self._run("pg_ctl", "stop", "-m", "immediate", check=check)

    def new_database(self):
        name = f"test_{uuid.uuid4().hex}"
        with psycopg.connect(f"{self.url}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{self.url}/{name}?sslmode=disable"


class Orthanc(contextlib.ExitStack):
    """It gives at most `cap` studies for a query, as many a PACS does."""

    def __init__(self, cap=100):
        super().__init__()
        self._folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        http, dicom, self.move_port, self.password = free_port(), free_port(), free_port(), uuid.uuid4().hex
        self.web, self.dimse = f"http://127.0.0.1:{http}/dicom-web", f"dicom://ORTHANC@127.0.0.1:{dicom}"
        settings = {
            "HttpPort": http,
            "DicomPort": dicom,
            "RemoteAccessAllowed": False,
            "AuthenticationEnabled": True,
            "RegisteredUsers": {"reader": self.password},
            "DicomModalities": {"hepaflow": ["HEPAFLOW", "127.0.0.1", self.move_port]},
            "DicomAlwaysAllowStore": False,
            "DicomCheckModalityHost": True,
            "LimitFindResults": cap,
            "SyncStorageArea": False,
            "Plugins": ["/usr/share/orthanc/plugins/libOrthancDicomWeb.so"],
        }
        (self._folder / "orthanc.json").write_text(json.dumps(settings))
        self._address, self._session = f"http://127.0.0.1:{http}", self.enter_context(requests.Session())
        self._session.auth = "reader", self.password
        self.callback(self.stop)
        self.start()

    def start(self):
        self._process = subprocess.Popen(
            [program("Orthanc"), "orthanc.json"], cwd=self._folder, stderr=subprocess.DEVNULL
        )
        wait_until(lambda: self.ask("/system"), ignoring=requests.RequestException)

    def stop(self):
        self._process.kill()
        self._process.wait()

    def get(self, path):
        (answer := self._session.get(self._address + path)).raise_for_status()
        return answer

    def ask(self, path):
        return self.get(path).json()

    def upload(self, files):
        with zipfile.ZipFile(data := io.BytesIO(), "w") as bundle:
            for number, file in enumerate(files):
                bundle.write(file, f"{number}.dcm")
        self._session.post(f"{self._address}/instances", data.getvalue()).raise_for_status()


@contextlib.contextmanager
def small_disk(folder):
    """Yields whether `folder` could be made a disk of 8 MB, which takes root."""
    folder.mkdir()
    mounted = not subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", folder], capture_output=True
    ).returncode
    try:
        yield mounted
    finally:
        if mounted:
            subprocess.run(["umount", "--lazy", folder], check=True)


def fill(folder):
    with contextlib.suppress(OSError):
        (folder / "ballast").write_bytes(bytes(9 << 20))
    return folder / "ballast"
