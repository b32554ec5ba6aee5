"""From what users give (manifests, archives, masks and sheets) to rows in the database."""
