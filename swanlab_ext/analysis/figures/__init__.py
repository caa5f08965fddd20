"""What is measured of a run.

`timeline` splits the time between its logged steps. `throughput`, `time_budget` and `step_phases` add that up, and
`scaling` compares the speeds of several runs. `convergence` and `evaluation` say what it learned. `basics` and
`performance` are the two parts of the report's form.
"""
