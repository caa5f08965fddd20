"""Write a synthetic MindSpeed-LLM log at the pace of a running job, for `swanlab-ext follow` to watch."""

import sys
import time
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import synthetic


def main(log):
    job = synthetic.Job(600, ms=500, spike_at=60, seed=7, start=datetime.now().replace(microsecond=0))
    synthetic.write(log, synthetic.megatron_header(job))
    with log.open("a", buffering=1) as file:
        for step, line in zip(job.steps(), synthetic.megatron_steps(job), strict=True):
            time.sleep(step.seconds)
            print(line, file=file)
        print(*synthetic.megatron_end(job), file=file)


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        main(Path(sys.argv[1]))
