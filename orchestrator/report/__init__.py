"""The report: one HTML file that needs nothing else, and names no patient."""

import time
from pathlib import Path

from hepaflow.db.installation import Installation
from hepaflow.db.rows import digest
from hepaflow.db.store import write_atomically
from hepaflow.orchestrator.datasets.cohort import Cohort
from hepaflow.orchestrator.progress import moment
from hepaflow.orchestrator.report.facts import gather


def write_report(site: Installation, cohort: Cohort, path: Path) -> Path:
    """The store keeps the latest. If that tells these same facts, nothing is drawn again."""
    with site.engine.connect() as connection:
        facts = gather(connection, site.store, cohort)
    mark = digest(facts, Path(__file__).with_name("report.html").read_text("utf-8"))
    if not (kept := site.store.report).is_file() or mark.encode() not in kept.read_bytes():
        from jinja2 import Environment, PackageLoader, StrictUndefined

        from hepaflow.orchestrator.report import charts

        pages = Environment(loader=PackageLoader(__name__, "."), autoescape=True, undefined=StrictUndefined)
        pages.filters["moment"] = moment
        text = pages.get_template("report.html").render(facts, charts=charts, mark=mark, now=time.time())
        site.store.write(kept, text.encode())
    write_atomically(path, kept.read_bytes())
    return path
