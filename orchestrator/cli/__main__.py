"""How one hepaflow process starts another."""

from hepaflow.orchestrator.cli import main

main()
