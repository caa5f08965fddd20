"""The store: which runs exist, and how they are kept in SwanLab's own formats. No other package touches those.

`store.py` is the way in. `Store.put` asks `known_runs.py` which stored runs a run may be, and `identity.py` whether it
is one of them. `merge.py` adds what only the stored run still holds. `version.py` writes the result whole, through
`logdir.py`, and `changes.py` says whether a server can take it. `appender.py` adds to a run that is followed.
`index.py` and `inputs.py` spare the opening of run folders and of unchanged logs. `migrations.py` reads older formats.

`runfile/` writes and reads one run folder, `dashboard/` lists it for `swanlab watch`, and `server/` uploads it.
`live/` is for a run in a training process.
"""
