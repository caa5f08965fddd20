"""Pure functions from runs to figures and findings.

`assessment` answers `report`, `listing` answers `list`, and `compare/` answers `compare`. They draw on `figures/`,
`findings/`, `settings` (which differ between runs) and `resuming` (which checkpoints are whole). `robust` has the
statistics, and `labels` the words that people read in place of JSON's.
"""
