"""The command line, planning, dispatch and exports."""
