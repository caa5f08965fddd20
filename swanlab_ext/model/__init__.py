"""Runs and their series, and the names and formulas that all layers share. No I/O."""
