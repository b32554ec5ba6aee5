"""Taking an archive in: from its files to stacks with phases, and lesions with outlines."""

from db import jobs
from db.connection import exclusive
from db.problems import replace_problems
from db.site import Site
from db.words import SourceKind
from orchestrator.dispatch import Dispatcher
from orchestrator.intake.catalogue import load_catalogue
from orchestrator.intake.mask_files import list_masks, plan_surveys, store_outcomes
from orchestrator.intake.matching import Matcher
from orchestrator.intake.outlining import store_outlines
from orchestrator.intake.phase_rules import load_rules, name_phases, store_rules
from orchestrator.intake.placing import place
from orchestrator.intake.scan import Scan, plan_assembly, plan_indexing, settle
from orchestrator.intake.sheets import Row
from orchestrator.intake.sources import Source
from orchestrator.segmentation import add_automatic, plan_segmentation


def index(site: Site, dispatcher: Dispatcher, scans: list[Scan]) -> None:
    for scan in scans:
        plan_indexing(site, scan)
    dispatcher.drain("index", "Reading headers")
    with exclusive(site.engine) as connection:
        plan_assembly(connection)
    dispatcher.drain("assemble", "Sorting slices into stacks")
    with exclusive(site.engine) as connection:
        for scan in scans:
            settle(connection, scan)


def outline(site: Site, dispatcher: Dispatcher, sheets: dict[Source, list[Row]], label: int | None) -> None:
    """Over all the workspace's archives, since one sheet or masks folder may speak of any."""
    with exclusive(site.engine) as connection:
        catalogue = load_catalogue(connection)
        phases = [rows for source, rows in sheets.items() if source.kind is SourceKind.PHASES]
        problems = store_rules(connection, phases, catalogue) if phases else []
        name_phases(catalogue, load_rules(connection))
        tables = {source: rows for source, rows in sheets.items() if source.kind is SourceKind.MASK_TABLE}
        masks = list_masks(connection, site, tables, problems)
        plan_surveys(connection, masks)
    dispatcher.drain("survey", "Reading masks")
    with exclusive(site.engine) as connection:
        placing = place(
            masks, jobs.results(connection, (mask.job_id for mask in masks)), Matcher(connection, catalogue), label
        )
        planned = plan_segmentation(connection, catalogue, placing, site.segmenter)
    dispatcher.drain("segment", "Segmenting")
    with exclusive(site.engine) as connection:
        add_automatic(connection, planned, placing)
        store_outlines(connection, catalogue, placing)
        store_outcomes(connection, placing.outcomes)
        replace_problems(connection, "outlines", problems + placing.problems)
