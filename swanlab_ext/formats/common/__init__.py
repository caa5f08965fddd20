"""What the formats share.

A parser fills a `logged_launch`, with the help of `cells` (a step line's values), `literals` (settings) and `patterns`
(the user's). `derive` then adds the common metrics. `rl_keys` and `logged_mfu` say what the frameworks' own keys mean.
"""
