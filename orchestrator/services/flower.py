"""`hepaflow flower`: Flower behind a password, and unable to change anything."""

import logging

from hepaflow.orchestrator.dispatch.queues import NAMES
from hepaflow.orchestrator.progress import say
from hepaflow.orchestrator.services import listening, passwords, processes
from hepaflow.orchestrator.settings import Settings
from hepaflow.workers.runtime.app import make_app


def show(settings: Settings) -> None:
    from flower import urls
    from flower.app import Flower
    from flower.options import options
    from flower.views import BaseHandler

    app = make_app(settings.needed_broker("Flower"))
    options.address, options.port = settings.flower_host, settings.flower_port
    options.basic_auth = [f"hepaflow:{settings.flower_password or passwords.password(settings.workspace, 'flower')}"]
    # The database decides what runs, so a task that was revoked or a pool that was grown here would only confuse.
    options.read_only = True
    options.max_tasks, options.purge_offline_workers = 10_000, 600
    options.tasks_columns = "name,uuid,args,state,result,exception,received,runtime,worker"
    # By itself Flower lists only the queues that have a worker, and one without is the one to look at.
    BaseHandler.get_active_queue_names = lambda _: list(NAMES)
    logging.getLogger("tornado.access").disabled = True
    server = Flower(capp=app, options=options, **urls.settings)
    listening.listen(settings, "flower").close()
    server.start_http_server()
    for number in processes.STOP_SIGNALS:
        server.io_loop.asyncio_loop.add_signal_handler(number, server.io_loop.stop)
    say(listening.greeting(settings, "flower"))
    server.start()
