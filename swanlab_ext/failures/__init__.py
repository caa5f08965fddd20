"""Why a job died, and what to do about it. Nothing here reads a file.

1. `evidence` (with `tracebacks`) and `plog` collect the errors of each log in a `LogEnding`.
2. `known_errors` is the table of what each error means. A row is a `signature`, and holds its advice.
3. `judgement` leaves out the errors that the job outlived, and picks the cause and its rank among the rest.
4. `explanation` makes the `Failure`. Advice that depends on the run is in `advice` and `memory_advice`.

`wording` puts a failure into few words.
"""
