"""Show in SwanLab's dashboard the example logs, a tiny PaddleNLP training, and a job that is being followed."""

import argparse
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

EXAMPLES = Path(__file__).resolve().parent


def start(*arguments):
    return subprocess.Popen([sys.executable, *arguments])


def wait_for(process):
    if status := process.wait():
        sys.exit(status)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--log-dir", default="swanlog")
    parser.add_argument("--port", default="5092")
    options = parser.parse_args()
    where = ["--mode", "local", "--log-dir", options.log_dir]
    with tempfile.TemporaryDirectory() as jobs, suppress(KeyboardInterrupt):
        wait_for(start("-m", "swanlab_ext", "backfill", EXAMPLES / "logs", "--project", "demo", *where))
        wait_for(start(EXAMPLES / "train_paddlenlp_sft.py", "--tiny", *where))
        job = start(EXAMPLES / "pretend_job.py", Path(jobs, "followed-job", "train.log"))
        follower = start("-m", "swanlab_ext", "follow", jobs, "--project", "demo", "--interval", "2", *where)
        try:
            wait_for(start("-m", "swanlab", "watch", options.log_dir, "--host", "127.0.0.1", "--port", options.port))
        finally:
            for process in (job, follower):
                process.terminate()
                process.wait()


if __name__ == "__main__":
    main()
