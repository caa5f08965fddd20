"""The names that frameworks, launchers and platforms give to a job's files and folders.

To teach the reader a new way of naming logs, add a row to `LAYOUTS`. Names only suggest: content has the last word.
"""

import re
from dataclasses import dataclass

from swanlab_ext.lazy_regex import lazy_regex


@dataclass(frozen=True)
class Layout:
    """How one platform or launcher names its logs.

    `pattern` is searched in a file's whole path, written with `/`. These groups have a meaning:

        rank        the number of the process in the whole job
        local_rank  the number of the process on its node
        node        the number of the node
        role        the kind of node, where each kind counts from 0
        tree        a random name that each node draws at each launch
        varies      anything else that differs between the logs of one launch
        attempt     the number of the restart

    The templates may use any group, and `{above}`, which is the path before the match.
    """

    name: str
    pattern: re.Pattern[str]
    folder: str = ""  # the job's folder, if it is not the one that holds the file. It need not exist.
    job: str = ""  # what the platform calls the job
    launch: str = ""  # what all files of one launch share, if the name proves that. Else: the path without its rank.
    is_guess: bool = False  # the number may be something else, as in `lora_rank8.log`


_MODELARTS_FOLDER = r"(?:/modelarts-job-[^/]+)?"
_POD = r"(?P<job>[^/_]+?)-(?P<role>master|worker|node|replica)-(?P<node>\d{1,4})"
_UUID_END = r"(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_CONTAINER_LOG = r"/(?P<container>[^/]+)/(?P<attempt>\d{1,6})\.log$"

# The first row that matches applies.
LAYOUTS = (
    # All ModelArts jobs of a folder are read together, since one may resume another.
    Layout(
        "ModelArts: a rank's log",
        lazy_regex(_MODELARTS_FOLDER + r"/(?P<job>[^/]*)-proc-rank-(?P<rank>\d{1,6})-device-(?P<varies>\d+)\.txt$"),
        folder="{above}",
        job="{job}",
        launch="{above}/{job}",
    ),
    Layout(
        "ModelArts: a node's log",
        lazy_regex(_MODELARTS_FOLDER + r"/(?P<job>modelarts-job-[^/]+)-worker-(?P<node>\d{1,6})\.log$"),
        folder="{above}",
        job="{job}",
        launch="{above}/{job}",
    ),
    Layout(
        "ModelArts: the logs of CANN and of the devices",
        lazy_regex(r"/(?P<job>modelarts-job-[^/]+)/(?:worker-\d+/)?ascend/"),
        folder="{above}",
        job="{job}",
        launch="{above}/{job}",
    ),
    Layout(
        "torchrun --log-dir, which is often a folder with the scheduler's number for the job",
        lazy_regex(
            r"(?:/debug)?(?:/(?P<number>\d+))?/(?P<run>[^/]+?)_(?P<tree>[a-z0-9_]{8}|[a-z0-9]+)"
            r"/attempt_(?P<attempt>\d+)/(?P<local_rank>\d{1,4})/std(?:out|err)\.log$"
        ),
        folder="{above}",
        job="{number}",
        launch="{above}/{number}/{run}/attempt_{attempt}",
    ),
    Layout(
        "Kubernetes: one of a job's pods",
        lazy_regex(
            rf"/(?P<namespace>[^/_]+)_{_POD}(?P<varies>(?:-\w{{5}})?_[0-9a-f]{{4,8}}(?:{_UUID_END})?){_CONTAINER_LOG}"
        ),
        folder="{above}/{namespace}_{job}",
        job="{job}",
        launch="{above}/{namespace}_{job}/{container}/{attempt}",
    ),
    Layout(
        "Kubernetes: a pod alone",
        lazy_regex(rf"/(?P<namespace>[^/_]+)_(?P<job>[^/_]+)_(?P<uid>[0-9a-f]{{8}}{_UUID_END}){_CONTAINER_LOG}"),
        folder="{above}/{namespace}_{job}",
        job="{job}",
        launch="{above}/{namespace}_{job}_{uid}/{container}/{attempt}",
    ),
    Layout(
        "MindSpore: a folder for each rank",
        lazy_regex(r"(?:/rank_|/worker_|msrun_log[^/]*/[^/]*_|/train_parallel_?)(?P<rank>\d{1,6})/[^/]+$"),
    ),
    Layout(
        "msrun and Paddle: a file for each rank",
        lazy_regex(
            r"(?:/rank_|/workerlog\.|/worker_|msrun_log[^/]*/[^/]*_|/train_parallel_?)(?P<rank>\d{1,6})(?:\.log)?$"
        ),
    ),
    Layout(
        "MindSpeed's scripts: a file for each node",
        lazy_regex(r"(?:run_log-(?:N?\d+-)?R?|npu_info-R?)(?P<node>\d{1,6})(?:[-_]WS\d+)?\.\w+$"),
    ),
    Layout(
        "Pods' logs that were saved in folders with the pods' names",
        lazy_regex(r"-(?P<role>master|worker)-(?P<node>\d{1,4})/(?:[^/]*/){0,2}[^/]*$"),
        is_guess=True,
    ),
    Layout(
        "Any name with the number of a node or a rank",
        lazy_regex(r"(?:node|rank|worker)[-_]?(?P<node>\d{1,4})(?!\d)[^/]*(?:/[^/]*){0,3}$", re.IGNORECASE),
        is_guess=True,
    ),
)
NUMBERED_NODE = Layout(
    "SLURM's `%j_%n`, once the logs have shown that they are no tasks of an array",
    lazy_regex(r"\d_(?P<node>\d{1,4})\.(?:out|err|log)$"),
)
PLAIN = Layout("Any other name, which tells nothing", lazy_regex(""), is_guess=True)
POD_FOLDER = lazy_regex(r"(?P<job>.+)-(?:master|worker)-\d{1,4}")
# Above a rank's log, a folder's name may have the node's number too.
NODE_IN_FOLDER_NAME = lazy_regex(r"(?<=/)(?:node|worker)[-_]?\d+(?=/)|-(?:master|worker)-\d+(?=/)", re.IGNORECASE)

# An older part of a log: logrotate's `train.log.2`, and Kubernetes' `0.log.20260302-090000`.
NUMBERED_PART = lazy_regex(r"(?P<log>.+\.(?:log|txt|out))\.(?P<age>\d{1,3})")
DATED_PART = lazy_regex(r"(?P<log>\d+\.log)\.(?P<day>\d{8})-(?P<time>\d{6})")

# The word that tells a console's output from its errors: `7.out`, `stderr.log`, `error_7.txt`, and PBS's `job.e7`.
STREAM_WORD = lazy_regex(r"(?<![^._-])(?:std)?(?:out(?:put)?|err(?:or)?)(?![^._-])|(?<=\.)[oe](?=\d*$)")
STREAM_ENDING = lazy_regex(r"\.(?:std)?(?:err|out|log)$|\.[oe](?=\d*$)")

SETTINGS_FILES = (
    "training_args.yaml",
    "exp-config.yaml",
    "exp_config.yaml",
    "exp-config.yml",
    "args.json",
    "sft_args.json",
)
SETTINGS_SECTION = "backend_config."  # where such a file keeps the framework's own settings
DEVICES_PER_NODE_SETTINGS = ("env.NPUS_PER_NODE", "env.GPUS_PER_NODE")
IMAGE_FILES = ("training_loss.png", "training_eval_loss.png", "training_reward.png")
ERROR_FILE = "error.log"  # beside a rank's log, with nothing but its errors
LAUNCHER_LOG = lazy_regex(
    r"scheduler\.log|default\.\w{6}\.log|launch(?:er)?\.(?:log|out)|nohup\.out|std(?:err|out)(?:\.\w+)?"
)
HARDWARE_FILE = "npu_info"
HARDWARE_CHECK_FILE = lazy_regex(r"npu_info_(?:before|after)")  # one look at the machine, not a series

FACTS_IN_NAMES = {
    "devices": lazy_regex(r"[-_]WS([1-9]\d{0,5})(?!\d)"),
    "nodes": lazy_regex(r"run_log-N?([1-9]\d{0,4})-"),
}
EVENT_FILE = lazy_regex(r".*\btfevents\b.*(?<!\.profile-empty)")
EVENT_FILE_TIME = lazy_regex(r"tfevents\.(\d{10})\.")  # when it was opened, in Unix time
EVENT_FOLDER = lazy_regex(
    r"(?:tensorboard|tb|tf)(?:[-_]?(?:logs?|dir|events))?|runs|[A-Z][a-z]{2}\d\d_\d\d-\d\d-\d\d.*"
)
LOG_FILE = lazy_regex(r".*\.(?:log|out)|.*log\.txt")  # if one of these gives nothing, its owner should hear of it
# ms-swift makes such a folder at each launch, also to resume.
VERSION_FOLDER = lazy_regex(r"v\d+-\d{8}-\d{6}")
# Folders inside a job's own.
INNER_FOLDER = lazy_regex(
    r"(?:run_|train_)?logs?|logging|output|scripts|.*msrun_log.*|(?:rank|node|worker|train_parallel)[-_]?\d+"
    r"|checkpoint-\d+|saved_checkpoints",
    re.IGNORECASE,
)
# Such a name says too little, so a run gets that of the folder above it too.
GENERIC_FOLDER = lazy_regex(
    r"results?|outputs?|out|saves?|runs?|train|exp|ckpts?|checkpoints?|lora|full|freeze|sft|files|tensorboard\w*"
    r"|v\d+-\d{8}-\d{6}|(?:offline-)?run-\d{8}_\d{6}-.+|wandb|verl_examples|gsm8k|math|geo3k|alpaca|[\d_:T-]+",
    re.IGNORECASE,
)
# So does any name right below one of these, as in `saves/<model>/lora/dpo`.
METHOD_FOLDER = lazy_regex(r"lora|full|freeze")
FOLDER_WITHOUT_LOGS = lazy_regex(r"lora_merged|global_step_?\d+|iter_\d+|kernel_meta\w*|__pycache__|\..+")
# File names that say nothing about the job.
GENERIC_STEM = lazy_regex(
    r"(?:train(?:ing|er)?|info|std(?:out|err)|out(?:put)?|nohup|run|main|worker|workerlog|node|rank|log|console|metrics)"
    r"(?:[-_.]?(?:log|state|(?:node|rank)?\d{1,3}))?|.*run_log.*|grpo_metrics.*",
    re.IGNORECASE,
)

# Weights & Biases keeps a job's console in a folder of its own, among files that are no logs.
TRACKER_FOLDER = "wandb"
TRACKER_RUN = lazy_regex(r"(?:offline-)?run-(?P<started>\d{8}_\d{6})-.+")  # in local time
TRACKER_CONSOLE = "files/output.log"
