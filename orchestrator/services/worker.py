"""`hepaflow worker`."""

from db.nodes import Node, own_name
from orchestrator.settings import Settings
from orchestrator.workspace import open_site
from workers.app import make_app
from workers.broker import Broker
from workers.vision.catalogue import check_torch
from workers.worker import serve


def work(settings: Settings, queue: str, standby: bool) -> int:
    url = settings.needed_broker("A worker")
    if queue == "gpu":
        check_torch()
    site = open_site(settings, create=True, migrate=False)
    Broker(url, site.join()).close()
    site.engine.dispose()
    return serve(make_app(url), site, Node(own_name(queue), queue, settings.slot_count, standby), quiet=False)
