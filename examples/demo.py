"""Backfill the example logs, train a tiny model with PaddleNLP, and show both in SwanLab's dashboard."""

import argparse
import subprocess
import sys
from pathlib import Path

EXAMPLES = Path(__file__).resolve().parent


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--log-dir", default="swanlog")
    parser.add_argument("--port", default="5092")
    options = parser.parse_args()
    where = ["--mode", "local", "--log-dir", options.log_dir]
    commands = (
        ["-m", "swanlab_ext", "backfill", EXAMPLES / "logs", "--project", "demo", *where],
        [EXAMPLES / "train_paddlenlp_sft.py", "--tiny", *where],
        ["-m", "swanlab", "watch", options.log_dir, "--host", "127.0.0.1", "--port", options.port],
    )
    try:
        for command in commands:
            if status := subprocess.call([sys.executable, *command]):
                sys.exit(status)
    except KeyboardInterrupt:
        pass


if __name__ == "__main__":
    main()
