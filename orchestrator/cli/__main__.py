"""How one hepaflow process starts another."""

from orchestrator.cli import main

main()
