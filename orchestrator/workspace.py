"""The workspace: its database and its store."""

from db import schema
from db.errors import SetupError
from db.site import Site
from orchestrator.settings import Settings

_DATABASE = "hepaflow.sqlite"


def exists(settings: Settings) -> bool:
    return bool(settings.database_url) or (settings.workspace / _DATABASE).exists()


def open_site(settings: Settings, create: bool = False) -> Site:
    """Without `create`, an empty workspace is taken for a mistake."""
    file = settings.workspace / _DATABASE
    if create:
        settings.workspace.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not exists(settings):
        if not create:
            raise SetupError(
                f"{settings.workspace} holds no workspace. Start with `hepaflow run`, or give --workspace."
            )
        file.touch(mode=0o600)
    store = (settings.store or settings.workspace / "store").absolute()
    site = Site(
        settings.database_url or f"sqlite:///{str(file).replace('%', '%25').replace('?', '%3F')}",
        str(store),
        settings.roots,
        settings.segmenter,
        settings.segmenter_seconds,
    )
    schema.upgrade(site.engine)
    return site
