"""The features of an extraction's lesion under another recipe, for a comparison."""

from hepaflow.workers.tasks.extract import run

__all__ = ["run"]
