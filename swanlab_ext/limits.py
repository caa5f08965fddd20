"""Bounds on what is read and stored. docs/formats.md lists them for users."""

MIB = 2**20

LINE_CHARS = 1 * MIB
CONFIG_CHARS = 2 * MIB
TEAM_FILE_BYTES = MIB // 4
CONFIG_DEPTH = 32
CONFIG_VALUES = 100_000
JSON_DOCUMENT_BYTES = 256 * MIB
DETECTION_CHARS = 64 * MIB
ARCHIVE_BYTES = 16 * 1024 * MIB
ARCHIVE_MEMBERS = 200_000
ARCHIVE_DEPTH = 100  # folders above a member
LAUNCHES_PER_FILE = 1_000
KEYS_PER_LAUNCH = 10_000
IMAGE_BYTES = 10 * MIB
CONSOLE_END_LINES = 5_000
EVIDENCE_BYTES = 128 * MIB  # of the ends of a job's unparsed logs together, and likewise of its plog
EVIDENCE_BYTES_PER_LOG = 4 * MIB
WANDB_LINE_CHARS = 4_096  # Weights & Biases cuts console lines there

# SwanLab's own. Where its SDK and its documentation disagree, the smaller.
STEP = 2**48
ADVISED_POINTS = 50_000
CONSOLE_LINE_CHARS = 4_096
KEY_CHARS = 512
NAME_CHARS = 250
ID_CHARS = 64
DESCRIPTION_CHARS = 1_024
TAGS = 30
TAG_CHARS = 20
