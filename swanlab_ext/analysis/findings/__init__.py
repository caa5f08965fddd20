"""What the owner of a run should look at. docs/findings.md explains each rule.

`search.find_all` checks a run with each rule in `rules/`, and returns their `Finding`s, worst first and grouped by
cause. `rule` says what a rule is. `pace` holds what the rules about time share, and `levels` what those about RL do.
"""
