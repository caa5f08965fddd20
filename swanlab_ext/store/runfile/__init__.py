"""A run folder: its run file, its config, and our manifest."""
