"""Whether two runs agree: `alignment` brings them onto the same steps, and applies one of the `rules`.

RL runs have a rule of their own, in `rewards`.
"""
