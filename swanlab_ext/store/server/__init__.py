"""Send run folders to a SwanLab server, and know that they arrived.

`upload.py` sends runs once, and `background.py` keeps sending runs that grow. Both use a `transfer.py` for each run:
it opens the experiment that `claim.py` finds, has `records.py` send the run file, and ends the experiment.
`experiment.py` has the server's calls, and `connection.py` their retries. `receipts.py` remembers what was sent where.
"""
