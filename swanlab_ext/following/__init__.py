"""Follow running jobs: store what they log as they log it, and tell their owners of each event once.

`follower` is the loop. `paths` gives it the jobs of `follow`, also of the copy that `pipe` makes for `follow -`, and
`watcher` gives it those of `run --notify`. At each poll a `job` reads its logs (`log_job`) or its run folders
(`callback_job`) into a `snapshot` of each run, with its `progress` since the last row. It stores the run, and advances
its `watch`. That asks the pure `life_cycle`, the `findings` and the team's `rules` what has happened. `wording` makes
an `alert` of it, and `delivery/` sends it.
"""
