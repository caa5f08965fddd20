"""Presentation: no reading, and no arithmetic.

`brief`, `full`, `comparison` and `run_table` each make a `document` of plain blocks. The first two put it together
from `conclusion`, `death`, `learning`, `time_spent`, `plots`, `predictions`, `form` and `overview`. Then
`terminal`, `markdown` or `page` shows it, translated and escaped. `spreadsheet` writes CSV, and `summary` is what
SwanLab itself shows of a run.
"""
