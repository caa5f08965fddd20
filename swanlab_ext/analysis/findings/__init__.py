"""What the owner of a run should look at. docs/findings.md explains each rule.

`search.findings_of` checks a run with each rule in `rules/`, and returns their `Finding`s, worst first and grouped by
cause. `rule` says what a rule is, and has the `Subject` that it looks at.
A rule rests on one of four ideas:

1. A departure from the earlier level, which came back or stayed: `departures`, and `pace` for step times.
2. A share or a level that stays beyond a limit: `levels`.
3. No movement: the rules `not_learning` and `plateau`.
4. A plain fact, such as a NaN, a restart or a stall.

Whether a change of level is more than noise is decided by `robust.doubt`.
"""
