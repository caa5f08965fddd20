"""Write a synthetic MindSpeed-LLM log at the pace of a running job, for `swanlab-ext follow` to watch."""

import argparse
import time
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import synthetic


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", type=Path)
    parser.add_argument("--dies-at", type=int, metavar="STEP", help="run out of memory after this step")
    options = parser.parse_args()
    log, now = options.log, datetime.now().replace(microsecond=0)
    job = synthetic.Job(600, ms=500, spike_at=60, seed=7, start=now, last=options.dies_at)
    synthetic.write(log, synthetic.megatron_header(job))
    with log.open("a", buffering=1) as file:
        for step, line in zip(job.steps(), synthetic.megatron_steps(job), strict=True):
            time.sleep(step.seconds)
            print(line, file=file)
        print(*synthetic.megatron_end(job) if job.finishes else synthetic.out_of_memory(), sep="\n", file=file)


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        main()
