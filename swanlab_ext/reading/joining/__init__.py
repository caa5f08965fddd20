"""Decide which launches make which run. Two logs are joined only on evidence.

A launch has three forms, each built on the one before:

- `LoggedLaunch` (in `formats/`) is what a parser found of it in one source.
- `SourceLaunch` adds which source and which format that was.
- `Launch` is all of its sources together.

`grouping` calls the other modules in order. `ranks` joins the copies of a launch's steps, and `headers` adds the logs
that have no steps. `restarts` chains launches into runs, and `second_records` fills a run from state files, consoles
and event files.
"""
