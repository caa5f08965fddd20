"""tests/stored_formats holds a run folder of format 1, made of the synthetic `megatron` fixture. Never rewrite it."""

import shutil

from support.commands import FIXTURES, ROOT, cli, cli_json
from support.stored import stored_run


def test_a_folder_of_format_1_is_recognised_reported_and_uploaded(server):
    shutil.copytree(ROOT / "tests" / "stored_formats", "swanlog")
    before = stored_run()
    assert cli_json("report", "swanlog")["runs"][0]["last_step"] == 12
    cli("upload", "swanlog")
    (outcome,) = cli_json("backfill", FIXTURES / "megatron", "--tz", "UTC", "--mode", "online")["runs"]
    assert (outcome["id"], list(server.experiments)) == (before.id, [before.id])
    assert outcome["status"] in ("up to date", "updated")
    assert stored_run().values == before.values
