"""From log files to runs. `JobReader` reads one job, and `all_jobs` reads every job under some paths.

Each reading takes these steps:

1. `sources/` finds the job's files. For each that is needed, a `source_reader` parses what was added.
2. `joining/` decides which launches make which run.
3. `run_builder` makes each run, with the help of `derivation` (common metrics and times) and `console`.
4. `endings` says how it ended, `hardware` adds the devices' samples, `names` names it, and `why_unused` explains every
   other file.

Only step 1 keeps its place. The others start anew each time, so a followed job and a finished one give the same run.
"""
