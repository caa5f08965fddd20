"""A run that SwanLab's SDK keeps open inside a training process, on any release from 0.7 on.

`run` and `settings` give the SDK's public calls one set of names. `masking`, `flushing` and `dead_server` reach past
those through `internals`, each to prevent a leak or a loss that the SDK offers no switch for. Each first looks up all
that it needs, and changes nothing if something is missing. `fast_dashboard` is the one patch for speed.
`writer_process` tells others whether such a run's process is still alive.
"""
