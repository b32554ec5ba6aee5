"""The content hashes of a manifest's files. A file whose size and time are unchanged is not opened again."""

from concurrent.futures import ThreadPoolExecutor

from sqlalchemy import select

from hepaflow.db.installation import Installation
from hepaflow.db.rows import batches, sync, upsert
from hepaflow.db.tables import files, folders
from hepaflow.workers import fingerprints
from hepaflow.workers.errors import InputError
from hepaflow.workers.limits import MAX_FILE_BYTES, MAX_PATH_BYTES

_DETACHED = (".mhd", ".nhdr", ".hdr", ".img")


def contents(site: Installation, source_id: int, paths: set[str]) -> dict[str, str | InputError]:
    """For each path its hash, or why it has none, worded to follow "The image" or "The mask"."""
    root = site.root(source_id)
    with site.engine.begin() as connection:
        (folder_id,) = sync(connection, folders, ["source_id", "path"], [{"source_id": source_id, "path": "."}])
        query = select(*files.c["name", "stamp", "record"]).where(files.c.folder_id == folder_id)
        known = {name: (stamp, record) for name, stamp, record in connection.execute(query)}
    changed = []

    def content(name: str) -> str | InputError:
        path = site.local(root / name)
        if path.suffix.lower() in _DETACHED:
            return InputError("unreadable", "keeps its voxels in a second file.", "Save it as NIfTI, NRRD or MHA.")
        if len(name.encode()) > MAX_PATH_BYTES:
            return InputError("too-large", f"has a path of over {MAX_PATH_BYTES:,} bytes.", "Shorten it.")
        try:
            if path.stat().st_size > MAX_FILE_BYTES:
                return InputError(
                    "too-large", f"has over {MAX_FILE_BYTES:,} bytes.", "Check that it is the right file."
                )
            stamp = fingerprints.stamp(path)
            if name in known and known[name][0] == stamp:
                return str(known[name][1])
            found = fingerprints.content(path)
        except (FileNotFoundError, NotADirectoryError, ValueError):
            return InputError("missing", "file does not exist.", "Correct its path, which is relative to the manifest.")
        except OSError as error:
            return InputError("unreadable", f"cannot be opened: {error.strerror}.", "Check its permissions.")
        changed.append({"folder_id": folder_id, "name": name, "stamp": stamp, "record": found, "outcome": "used"})
        return found

    result: dict[str, str | InputError] = {}
    with ThreadPoolExecutor(4) as pool:
        for batch in batches(sorted(paths), 512):
            for part in pool.map(lambda names: {name: content(name) for name in names}, batches(batch, 32)):
                result |= part
            with site.engine.begin() as connection:
                upsert(connection, files, ["folder_id", "name"], changed)
            changed.clear()
    return result
