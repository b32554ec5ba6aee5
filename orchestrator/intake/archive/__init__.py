"""From a folder or a PACS to stacks with phases."""
