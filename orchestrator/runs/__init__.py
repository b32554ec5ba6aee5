"""A run's stages, the nightly run, and resuming."""
