"""The report: one HTML file that needs nothing else, and names no patient."""

import time
from pathlib import Path

from db.rows import digest
from db.site import Site
from db.store import write_atomically
from orchestrator.cohort import Cohort
from orchestrator.progress import moment
from orchestrator.report.facts import gather


def write_report(site: Site, cohort: Cohort, path: Path) -> Path:
    """The store keeps the latest. If that tells these same facts, nothing is drawn again."""
    with site.engine.connect() as connection:
        facts = gather(connection, site.store, cohort)
    mark = digest(facts, Path(__file__).with_name("report.html").read_text())
    if not (kept := site.store.report).is_file() or mark.encode() not in kept.read_bytes():
        from jinja2 import Environment, PackageLoader, StrictUndefined

        from orchestrator.report import charts

        pages = Environment(loader=PackageLoader(__name__, "."), autoescape=True, undefined=StrictUndefined)
        pages.filters["moment"] = moment
        text = pages.get_template("report.html").render(facts, charts=charts, mark=mark, now=time.time())
        site.store.write(kept, text.encode())
    write_atomically(path, kept.read_bytes())
    return path
