"""`hepaflow worker`."""

from hepaflow.db.nodes import Node, own_name
from hepaflow.orchestrator.settings import Settings
from hepaflow.orchestrator.workspace import open_site
from hepaflow.workers.runtime.app import make_app
from hepaflow.workers.runtime.broker import Broker
from hepaflow.workers.runtime.worker import serve
from hepaflow.workers.vision.catalogue import check_torch


def work(settings: Settings, queue: str, standby: bool) -> int:
    url = settings.needed_broker("A worker")
    if queue == "gpu":
        check_torch()
    site = open_site(settings, create=True, migrate=False)
    Broker(url, site.join()).close()
    site.engine.dispose()
    return serve(make_app(url), site, Node(own_name(queue), queue, settings.slot_count, standby), quiet=False)
