"""The errors that we know, each with its advice. To add one, add a row. The first row that matches decides."""

import re
from functools import lru_cache

from swanlab_ext.failures import advice, memory_advice
from swanlab_ext.failures.signature import Role, Signature, Where
from swanlab_ext.language import say
from swanlab_ext.pattern_set import PatternSet

CAUSE, VAGUE, WRAPPER, SYMPTOM, WAIT, ECHO, VERDICT = Role
IN_ERROR, ALONE, FINAL = Where

# The AI Core, the AI CPU or the vector core timed out, faulted or trapped.
_OPERATOR_FAULTS = (*range(507014, 507019), *range(507034, 507037), *range(507042, 507046), 507049, 507050)


def _codes(*codes: int) -> str:
    """Return a pattern for CANN's return codes. It finds none in a clock's fraction, a count or a process id."""
    numbers = "|".join(map(str, codes))
    return rf"(?:[Cc]ode|ret|return|result|status|rror)(?: is)?[ :=\[]{{1,3}}(?:{numbers})\b"


# Advice that several rows share.
_SEE_RANKS_LOG = say(
    "The log says only that a process failed. Its own error is in its rank's log, or in the job's standard error."
)
_SEE_OTHER_RANKS = say("This error follows when another process dies. Look for the first error on the other nodes.")
_REPLACE_DEVICE = say(
    "This is a fault of the hardware. Resume on another node, and have this device reset or replaced."
)
_FIND_ASCEND_OPERATOR = say(
    "An operator failed on the device. Run again with ASCEND_LAUNCH_BLOCKING=1 to see which, and check its inputs. "
    "If it fails on one device only, have that device checked, and send its plog to support."
)
_FIND_CUDA_KERNEL = say(
    "Run again with CUDA_LAUNCH_BLOCKING=1 to see which call fails. If it fails on one GPU only, look for an Xid "
    "error in that node's dmesg."
)
_CHECK_LINK = say("Check the network port, the cable and the switch of this node, or resume without it.")
_STOP_OLD_JOB = say(
    "Processes of an earlier job probably still hold the devices or their ports. Find them with npu-smi info, stop "
    "them, wait 10 seconds, and start again."
)
_LIKELY_HOST_MEMORY = say(
    "The process was killed from outside, most often because host memory ran out. Look for 'Out of memory' in the "
    "node's dmesg, or for the scheduler's reason. If so, give the job more host memory, or offload less."
)
_LATE_PEER = say(
    "A rank did not connect in time. Look for an earlier error on it. If it is only slow to start, raise "
    "HCCL_CONNECT_TIMEOUT, for example to 1800. Otherwise check the network between the devices."
)
_FIND_LIBRARY = say("A shared library is missing. Install it, or add its folder to LD_LIBRARY_PATH.")
_SOURCE_CANN = say("Run CANN's set_env.sh in the job's shell, and check that CANN's version fits the framework's.")

# fmt: off
SIGNATURES = (
    # Launchers quote commands and other errors, so their own words come first.
    Signature("exception", VERDICT, IN_ERROR,
        r"ChildFailedError|Command '.{0,200}?(?:torchrun|deepspeed|launch|python)", _SEE_RANKS_LOG),
    Signature("communication", ECHO, IN_ERROR, r", in _tensor_to_object", _SEE_OTHER_RANKS),

    # Hardware
    Signature("device", CAUSE, ALONE,
        r"UCE ERROR|MULTI BIT ECC|Multi-bit ECC|SUSPECT MEM ERROR|device mem error|uncorrectable (?:ECC|NVLink)"
        r"|fallen off the bus|lost heartbear?t", _REPLACE_DEVICE),
    Signature("device", CAUSE, IN_ERROR, rf"{_codes(507010, 507053, 507054, 507055)}|GPU is lost", _REPLACE_DEVICE),
    Signature("device", CAUSE, ALONE, r"HCCS LINK ERROR|reason=\[link error",
        say("A link between two devices failed. Resume on another node, and have this node's HCCS links checked.")),
    Signature("device", CAUSE, ALONE, r"aicore exception|aicore error|aivec error|Aicore kernel execute failed",
        _FIND_ASCEND_OPERATOR),
    Signature("communication", CAUSE, ALONE,
        r"cqe err(?:or)? status|HCCL OP RETRY FAILED|hccl op retry failed|Got completion (?:from peer|with error)",
        _CHECK_LINK),
    Signature("communication", CAUSE, IN_ERROR,
        r"rdma init fail|ra qp create fail|get qp status timeout|ra hdc message process failed", _CHECK_LINK),

    # Memory
    Signature("host_memory", CAUSE, FINAL,
        r"Detected \d+ oom[-_]kill|task \d+: Out Of Memory|OOMKilled|Exceeded job memory|TERM_MEMLIMIT",
        memory_advice.host_memory),
    Signature("host_memory", CAUSE, ALONE, r"node running low on memory|due to memory pressure",
        say("Ray killed a worker because the node's memory was nearly full. Run fewer workers on each node, offload "
            "less, or take more host memory. RAY_memory_monitor_refresh_ms=0 stops the killing, but not the usage.")),
    Signature("host_memory", CAUSE, ALONE, r"out of memory: Kill|Out of memory: Kill|oom-kill:|std::bad_alloc",
        memory_advice.host_memory),
    Signature("host_memory", CAUSE, IN_ERROR,
        r"out of shared memory|insufficient shared memory|unable to (?:write to file|allocate shared memory).{0,9}"
        r"(?:</torch_|shm)|shared memory segment /dev/shm|killed by signal: Bus error",
        say("Shared memory is too small. Raise the container's --shm-size, or use fewer data loader workers.")),
    Signature("environment", CAUSE, IN_ERROR,
        r"support expandable_segments|not compatible with memory pool|expandable_segments.{0,40}not supported",
        say("The rollout engine's memory pool does not work with expandable segments. Remove expandable_segments:True "
            "from PYTORCH_CUDA_ALLOC_CONF or PYTORCH_NPU_ALLOC_CONF.")),
    Signature("device_memory", CAUSE, IN_ERROR,
        r"No available memory for the cache|larger than the available KV cache|can be stored in KV cache"
        r"|Not enough memory\. Please try to increase", memory_advice.engine_has_too_little),
    Signature("device_memory", CAUSE, ALONE,
        r"out of memory at .{0,200}mem_allocator|CUresult error: 2 |Free memory on device",
        memory_advice.engine_takes_too_much),
    Signature("device_memory", CAUSE, ALONE, r"free memory size is less than half|other processes occupying this card",
        say("Another process holds the device's memory. Find it with npu-smi info, and stop it.")),
    Signature("device_memory", CAUSE, ALONE,
        r"NPU out of memory|CUDA out of memory|HIP out of memory|XPU out of memory|EL0004|halMemAlloc failed"
        r"|Malloc device memory failed|Memory not enough", memory_advice.device_memory),
    Signature("device_memory", CAUSE, IN_ERROR,
        rf"{_codes(207001, 207018)}|ERR\d\d006|memory isn't enough|Out of Memory(?:!!!|\. Request)"
        r"|memory on the device is exhausted|Allocate (?:continuous )?memory failed|llocate device memory"
        r"|evice memory is (?:not enough|insufficient)|driver error:? ?out of memory|NPUWorkspaceAllocator tried",
        memory_advice.device_memory),
    Signature("device_memory", CAUSE, IN_ERROR,
        r"(?:CUDA|cuda|Cuda|HIP)\]?:? (?:[Ee]rror|failure)?[: '\d(),]{0,12}out of memory|Out of memory error on [GNX]PU"
        r"|CU(?:BLAS|DNN)_STATUS_ALLOC_FAILED|torch\.(?:cuda\.)?OutOfMemoryError|ResourceExhaustedError"
        r"|RESOURCE_EXHAUSTED|Failed to CUDA calloc|cudaErrorMemoryAllocation|MPS backend out of memory",
        memory_advice.device_memory),
    Signature("host_memory", CAUSE, IN_ERROR,
        r"MemoryError(?<!OfMemoryError)|Cannot allocate memory|can't allocate memory|exceptions\.OutOfMemoryError"
        r"|DefaultCPUAllocator: not enough", memory_advice.host_memory),
    Signature("device_memory", CAUSE, IN_ERROR, r"[Oo]ut of [Mm]emory.{0,60}\b(?i:hbm|[gntx]pu|device)",
        memory_advice.device_memory),

    # Storage
    Signature("storage", CAUSE, ALONE, r"No space left on d|Disk quota exceeded|Not enough disk space",
        say("The disk or your quota is full. Free some space, keep fewer checkpoints, or write to another disk. The "
            "file that was being written is incomplete.")),
    Signature("storage", CAUSE, IN_ERROR,
        r"PytorchStreamWriter failed|unexpected pos \d|File too large|Error while serializing",
        say("A file could not be written to its end. Check the free space and the quota where checkpoints go, and do "
            "not resume from that file.")),
    Signature("storage", CAUSE, ALONE, r"Stale file handle|Transport endpoint is not connected",
        say("The shared file system lost a file or its connection. Check the mount on that node, and resume.")),
    Signature("storage", CAUSE, IN_ERROR, r"Input/output error",
        say("The file system failed. Check the disk or the mount on that node, and resume.")),
    Signature("storage", CAUSE, IN_ERROR, r"Read-only file system",
        say("That path cannot be written. Choose another folder, or mount it for writing.")),
    Signature("exception", CAUSE, IN_ERROR, r"Weights only load failed",
        say("Since PyTorch 2.6, torch.load refuses most objects. If you trust the file, load it with "
            "weights_only=False, or set TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD=1.")),
    Signature("storage", CAUSE, IN_ERROR,
        r"PytorchStreamReader failed|SafetensorError|UnpicklingError|Failed to read the checkpoint file"
        r"|Ran out of input",
        say("A file is damaged or incomplete. Copy it again, or resume from an older checkpoint.")),
    Signature("storage", CAUSE, FINAL, r"can't open file '",
        say("Python cannot find the script. Check its path, and the folder in which the job starts.")),

    # Environment
    Signature("environment", CAUSE, ALONE, r"EJ0001|EJ0003|last training process is running", _STOP_OLD_JOB),
    Signature("environment", CAUSE, IN_ERROR, r"have been bound|ra socket listen start fail", _STOP_OLD_JOB),
    Signature("environment", CAUSE, IN_ERROR, r"[Aa]ddress already in use|EADDRINUSE|Failed to call (?:bind|listen)",
        say("The port is taken. Stop the processes that an earlier job left, or choose another master port.")),
    Signature("environment", CAUSE, ALONE, r"EI0004|ranktable or rank is invalid",
        say("Check the rank table: its path, its device IPs, and that it lists exactly this job's devices.")),
    Signature("environment", CAUSE, IN_ERROR, r"HcomLoadRanktableFile|\[Parse\]\[ClusterInfo|rank_table_file failed",
        say("The rank table cannot be read. Check RANK_TABLE_FILE, and the JSON in that file.")),
    Signature("environment", CAUSE, ALONE, r"EI0005|RankConsistentImpl\]\[CompareFrame",
        say("The ranks disagree about a collective call. Give every node the same code, settings and CANN version.")),
    Signature("environment", CAUSE, IN_ERROR, r"tlsStatus are inconsistent",
        say("The devices' TLS switches differ. Set them alike on all nodes with hccn_tool.")),
    Signature("environment", CAUSE, IN_ERROR,
        r"not found in the nic list|get host ip fail|no socket interface found|Unable to find address for",
        say("The network interface is not on this node. Correct HCCL_IF_IP, or HCCL_, NCCL_ or GLOO_SOCKET_IFNAME.")),
    Signature("environment", CAUSE, IN_ERROR, r"EI0001|\[Init\]\[EnvVarParam",
        say("HCCL refuses the value of an environment variable. Correct the one that the error names.")),
    Signature("environment", CAUSE, IN_ERROR,
        r"lib(?:hccl|ascend\w{0,20}|atb|acl\w{0,20})\.so.{0,9}cannot open|cann package is installed"
        r"|ASCEND_\w{1,20} environment variable is not set|Unsupported device target Ascend", _SOURCE_CANN),
    Signature("environment", CAUSE, IN_ERROR,
        rf"{_codes(500001)}|[Ii]nit env failed|GEInitialize failed|EC0010|E40001|Failed to import Python module",
        say("CANN could not start. Install the Python packages that it needs, such as decorator, attrs, psutil and "
            "scipy, and run its set_env.sh. The lines below the error may name what is missing.")),
    Signature("environment", CAUSE, IN_ERROR,
        r"does not has any binary|not in libopapi\.so|Parse dynamic kernel config fail|binary_info_config\.json"
        r"|EZ3003|Can't find OpAdapter",
        say("An operator is missing from CANN. Install the kernels package for this chip, in the same version as the "
            "toolkit. If it is there, upgrade both together.")),
    Signature("environment", CAUSE, IN_ERROR, r"flash_attn\w{0,20}\..{0,100}undefined symbol",
        say("flash-attn was built for another PyTorch or C++ ABI. Install the wheel that fits yours, or build it from "
            "source.")),
    Signature("environment", CAUSE, IN_ERROR, r"undefined symbol|GLIBC(?:XX)?_[\d.]{1,12}' not found",
        say("The library that the error names was built against other versions than those installed. Install a build "
            "that fits them, or build it here.")),
    Signature("environment", CAUSE, IN_ERROR, r"cannot allocate memory in static TLS",
        say("Put the library that the error names into LD_PRELOAD.")),
    Signature("environment", CAUSE, IN_ERROR, r"cannot open shared object|third-party dynamic library",
        _FIND_LIBRARY),
    Signature("environment", CAUSE, ALONE, r"error while loading shared libraries",
        _FIND_LIBRARY),
    Signature("environment", CAUSE, FINAL,
        r": (?:python3?|torchrun|deepspeed|accelerate|msrun|llamafactory-cli|swift): command not found",
        say("The command is not on the PATH. Activate the environment in the job's script.")),
    Signature("environment", CAUSE, FINAL, r"error: Unable to (?:create step|allocate resources)",
        say("The scheduler refused the request. Check its resources against what the job and the partition have.")),
    Signature("environment", CAUSE, IN_ERROR, r"No module named|ModuleNotFoundError", advice.missing_module),
    Signature("environment", CAUSE, IN_ERROR,
        r"cannot import name|does not recognize this architecture"
        r"|numpy\.dtype size changed|compiled using NumPy 1|operator torchvision::\w{1,30} does not exist",
        say("Two packages probably do not fit each other. Install the versions that the framework requires.")),
    Signature("environment", CAUSE, IN_ERROR,
        r"ImportError|PackageNotFoundError|VersionConflict|module '[\w.]{1,80}' has no attribute"),
    Signature("environment", CAUSE, IN_ERROR, r"Torch not compiled with CUDA",
        say("Something asked for CUDA, which this PyTorch lacks. On Ascend, upgrade torch_npu and the package "
            "that called torch.cuda, which the traceback shows. On a GPU, install a CUDA build.")),
    Signature("environment", CAUSE, IN_ERROR,
        rf"invalid device ordinal|Duplicate GPU detected|Invalid device ID|{_codes(107001)}|devId is invalid"
        r"|Total available [GN]PUs",
        say("The job asks for more devices than it can see. Compare the number of processes on a node with "
            "CUDA_VISIBLE_DEVICES or ASCEND_RT_VISIBLE_DEVICES.")),
    Signature("environment", CAUSE, IN_ERROR,
        r"No CUDA GPUs are available|Found no NVIDIA driver|no CUDA-capable device|no GPUs found|Get Soc Version failed"
        r"|can only be used on CUDA devices"
        rf"|{_codes(507008)}|Get (?:chip|device) (?:count|list) failed",
        say("The job sees no device. Check that it asked for one, and that the driver works in its container.")),
    Signature("environment", CAUSE, IN_ERROR,
        r"no kernel image|driver .{0,40}(?:too old|insufficient)|Unsupported device target|support device type"
        r"|unsupported toolchain|only supports Ampere|support bf16|Bfloat16 is only supported",
        say("The installed build or a setting does not fit this device or its driver. Choose one that does.")),
    Signature("environment", CAUSE, IN_ERROR,
        r"Error building extension|CUDA_HOME|CUDAMismatchException|Ninja is required|Failed to find C compiler",
        say("An extension could not be compiled. The compiler's message is above. Check that the compiler and the "
            "toolkit are installed, and fit PyTorch's version.")),
    Signature("environment", CAUSE, IN_ERROR, r"gated repo|401 Client Error|LocalTokenNotFoundError",
        say("The hub refuses access. Log in with an account that may read this repository, or give a local path.")),
    Signature("environment", CAUSE, IN_ERROR, r"api_key not configured|No API key configured",
        say("The tracker has no API key. Log in before the job, or run the tracker offline.")),
    Signature("environment", CAUSE, IN_ERROR,
        r"couldn't connect to|Couldn't reach|LocalEntryNotFoundError|OfflineModeIsEnabled|host='huggingface\.co'",
        say("The node cannot reach the hub. Download the files beforehand, and give their local path.")),
    Signature("environment", CAUSE, IN_ERROR, r"Name or service not known|Max retries exceeded|in name resolution",
        say("The node cannot reach the address that the error names. Check that address, and any proxy.")),
    Signature("environment", CAUSE, IN_ERROR, r"Too many open files|received 0 items of ancdata",
        say("Raise the limit on open files (ulimit -n), or use fewer data loader workers.")),
    Signature("environment", CAUSE, IN_ERROR,
        r"thread: Resource temporarily unavailable|can't start new thread|pthread_create failed",
        say("No more threads can be started. Raise ulimit -u or the container's limit on processes, or start fewer "
            "workers (in Ray, set num_cpus).")),
    Signature("environment", CAUSE, IN_ERROR, r"variable \w{1,30} expected, but not set|of the rendezvous endpoint",
        say("The job does not know its master's address and port, or its rank. Start it with a launcher, and give "
            "that the address and the port.")),
    Signature("environment", CAUSE, IN_ERROR, r"not compiled with"),

    # Numbers
    Signature("numerical", CAUSE, IN_ERROR, r"loss scale already at minimum", advice.loss_scale),
    Signature("numerical", CAUSE, ALONE, r"found NaN in local|found Inf in local|loss is NAN or INF", advice.nonfinite),
    Signature("numerical", CAUSE, IN_ERROR,
        r"FloatingPointError|contains either `inf`, `nan`|returned nan values|Unexpected result (?:nan|inf)"
        r"|(?:[Ll]oss|[Gg]rad\w{0,9}|norm)\b.{0,60}\b(?i:nan(?! iter)|inf|non-?finite|not finite)\b"
        r"|(?:NaN|nan|NAN|Inf|inf|[Nn]on-finite)\b(?<!\w{4}).{0,40}\b(?i:loss|grad|detected)", advice.nonfinite),

    # Stops
    Signature("cancelled", CAUSE, FINAL, r"DUE TO TIME LIMIT|job killed: walltime|TERM_RUNLIMIT",
        say("The job reached its time limit. Resume it, or ask for more time.")),
    Signature("cancelled", CAUSE, FINAL, r"DUE TO PREEMPTION|DUE TO NODE FAILURE|DUE TO JOB REQUEUE",
        say("The scheduler took the nodes away. Resume the job.")),
    Signature("cancelled", CAUSE, FINAL,
        r"CANCELLED AT |\[exiting program |TERM_OWNER|sidecar\] SIGTERM signal is received"),
    Signature("cancelled", CAUSE, IN_ERROR, r"KeyboardInterrupt"),
    Signature("cancelled", SYMPTOM, IN_ERROR, r"got signal: 1\b",
        say("The job got SIGHUP, as when its terminal closes. Start it in tmux or with setsid: nohup does not protect "
            "torchrun.")),
    Signature("cancelled", SYMPTOM, IN_ERROR, r"got signal: \d",
        say("Something told the launcher to stop. Look for the reason in the scheduler's record of the job.")),
    Signature("cancelled", ECHO, FINAL, r"death signal|\*\*\* SIGTERM received at"),

    # Waits
    Signature("communication", WAIT, ALONE, r"EI0006|connected p2p timeout",
        _LATE_PEER),
    Signature("communication", WAIT, IN_ERROR,
        r"socket establish timeout|get socket timeout|Getting socket times out|timeout for get P2P status"
        r"|links establish completed failed",
        _LATE_PEER),
    Signature("communication", WAIT, ALONE, r"EI0002|Heartbeat Lost Occurred|SUSPECT REMOTE ERROR", advice.timeout),
    Signature("communication", WAIT, FINAL, r"Watchdog caught collective operation timeout|The node: \d+ is timed out",
        advice.timeout),
    Signature("communication", WAIT, IN_ERROR,
        r"client socket has timed out|RendezvousTimeout|Timed out (?:initializing|after \d+ seconds waiting for cl)"
        r"|Failed to connect to the meta server|Topology build timed out",
        say("Not all nodes joined. Check that each one started, and that all have the same master address, port and "
            "number of nodes, under the names that this launcher reads.")),
    Signature("communication", WAIT, IN_ERROR,
        r"failed to pass monitoredBarrier|Timed out (?:waiting|after) \d|Socket Timeout|socket has timed out"
        r"|wait timeout after|TIMEOUT self_rank|TCPStore timeouted|elapsed > _timeout|watchdog got stuck",
        advice.timeout),
    Signature("communication", WAIT, IN_ERROR,
        rf"NOTIFY WAIT|[Nn]otify [Ww]ait|\| (?:time out|no connect) +\||{_codes(507046, 507047, 507048)}|EE1002"
        r"|HCCL.{0,80}time(?:d )?out|stream sync timeout|sync stream timeout|wait task timeout|suspect remote error",
        advice.timeout),

    # Data and settings
    Signature("exception", CAUSE, IN_ERROR, r"Image features and image tokens do not match", advice.truncated_images),
    Signature("exception", CAUSE, IN_ERROR, r"StopIteration",
        say("If this came from the data loader, more steps were asked for than there is data. Train for fewer steps, "
            "or for more epochs.")),
    Signature("exception", CAUSE, IN_ERROR, r"is not divisible by micro batch size",
        say("Make the global batch size a multiple of the micro batch size times the data parallel size.")),
    Signature("exception", CAUSE, IN_ERROR, r"sequence_length=\d+ is larger than|Prompt length \d+ is longer than",
        say("A prompt is too long. Raise data.max_prompt_length, or set data.filter_overlong_prompts=True.")),
    Signature("exception", CAUSE, IN_ERROR, r"Expected to have finished reduction",
        say("Some parameters got no gradient. Freeze them, or set ddp_find_unused_parameters to true.")),
    Signature("exception", CAUSE, IN_ERROR, r"mark a variable ready only once",
        say("Set ddp_find_unused_parameters to false, or use gradient checkpointing with use_reentrant=False.")),
    Signature("exception", CAUSE, IN_ERROR, r"is not in struct|Could not override '",
        say("The settings have no such key. Check its spelling for this version, or add it with a + in front.")),
    Signature("exception", CAUSE, ALONE,
        r": error: (?:unrecognized arguments|argument |the following arguments)|not used by the HfArgumentParser"
        r"|remaining_argv: ",
        say("Correct the argument that the error names. Its name may differ in this version.")),
    Signature("exception", CAUSE, IN_ERROR, r"size mismatch for |Error\(s\) in loading state_dict",
        say("The checkpoint does not fit the model. Check the model's settings and parallel sizes against it.")),
    Signature("exception", CAUSE, IN_ERROR, r"device-side assert triggered",
        say("An index is probably out of range, such as a token id beyond the vocabulary. Run again with "
            "CUDA_LAUNCH_BLOCKING=1 to see where.")),

    # Devices
    Signature("device", CAUSE, IN_ERROR, r"copy_d2d.{0,300}507001",
        say("If expandable segments are on, set PYTORCH_NPU_ALLOC_CONF=expandable_segments:False.")),
    # HCCL runs on the AI CPU too, so these come after its timeouts.
    Signature("device", CAUSE, ALONE, r"aicpu exception|kernel execute failed|E39999|E30008", _FIND_ASCEND_OPERATOR),
    Signature("device", CAUSE, IN_ERROR,
        rf"{_codes(*_OPERATOR_FAULTS)}|[Aa][Ii] ?[Cc]ore (?:error|exception|timeout|execution)"
        r"|AICORE Kernel task happen error|ector core (?:exception|execution)", _FIND_ASCEND_OPERATOR),
    Signature("device", CAUSE, IN_ERROR,
        rf"{_codes(207004, 507033)}|TsdOpen failed|Open TsdClient failed|Start aicpu executor failed"
        r"|busy or unavailable|EL0002|EL0005",
        say("The device cannot be opened. Check that no other job or container holds it, and that it is healthy.")),
    Signature("device", CAUSE, IN_ERROR,
        rf"{_codes(207007, 207008, 207009)}|Alloc sq cq fail|halResourceIdAlloc (?:\w+ )?failed|No res\. \(devId",
        say("The device has no streams or events left. Run fewer processes on it, or create fewer process groups.")),
    Signature("exception", CAUSE, IN_ERROR,
        rf"EE1001|EZ1001|EZ3002|EI0003|{_codes(161001, 161002)}|DataType check fail",
        say("An operator refuses its arguments. Check their types and shapes against what the error allows. "
            "ASCEND_LAUNCH_BLOCKING=1 shows the true place of the call.")),
    Signature("device", CAUSE, ALONE, r"CUDA error: (?:an illegal|unspecified launch)", _FIND_CUDA_KERNEL),
    Signature("device", CAUSE, IN_ERROR,
        r"illegal memory access|illegal instruction|launch failure|Memory access fault by GPU", _FIND_CUDA_KERNEL),
    Signature("device", VAGUE, IN_ERROR, r"CUDA error[:(]|HIP error:|CU(?:BLAS|DNN)_STATUS_|cuDNN error",
        _FIND_CUDA_KERNEL),
    Signature("device", VAGUE, ALONE, r"E[Z1]9999", _FIND_ASCEND_OPERATOR),

    # Connections
    Signature("communication", ECHO, IN_ERROR,
        r"Connection (?:closed|reset) by|Broken pipe|BrokenPipeError|ncclRemoteError|remote process exited|was aborted"
        r"|successfully reached monitoredBarrier|Connection was likely closed|RendezvousConnectionError|Ping failed"
        r"|Connection refused|failed to recv, got 0|Read error \[|Sync ?[Ss]tream (?:failed|error)|recv fail",
        _SEE_OTHER_RANKS),
    Signature("device", ECHO, IN_ERROR, rf"{_codes(507013)}|SdmaErrorInfo",
        say("A copy between devices failed. That also happens when another rank has died, so look for an earlier "
            "error. If there is none, have the device checked.")),
    Signature("communication", VAGUE, IN_ERROR, r"nccl(?:System|Internal|UnhandledCuda)Error|NCCL error",
        say("NCCL does not say why. Run again with NCCL_DEBUG=INFO, and read the first WARN line.")),
    Signature("communication", VAGUE, IN_ERROR,
        r"HCCL function error|HCCL error|ERR02200|EI9999|Communicator of group .{0,80}failed"
        r"|Failed to create device communication group",
        say("HCCL does not say why. Read the first ERROR line in this rank's plog, in ~/ascend/log.")),
    Signature("communication", VAGUE, IN_ERROR, r"Dist(?:Network|Store)Error|connectFullMesh failed|No route to host",
        say("Check that the nodes can reach one another, and that GLOO_SOCKET_IFNAME names the right interface.")),

    # Paths. Other errors often mention a missing file in passing, so these come late.
    Signature("storage", CAUSE, IN_ERROR,
        r"No such file or directory|FileNotFoundError|ADirectoryError|Repo id must be in the form|no file named"
        r"|Incorrect path_or_model_id|does not appear to have a file named|does not exist or is not a directory"
        r"|irectory \S{1,400} does not exist",
        say("A file or folder is missing. Check the path in the error, and that every node can see it.")),
    Signature("storage", CAUSE, IN_ERROR, r"Permission denied",
        say("The job's user may not use that path. Change its permissions, or choose another.")),

    # Deaths
    Signature("killed", WRAPPER, IN_ERROR,
        r"ActorDiedError.{0,60}died unexpectedly|WorkerCrashedError|ActorUnavailableError|The actor died unexpectedly"
        r"|RayTaskError\(ActorDiedError",
        say("A Ray worker died, with no reason here. Read its own log in /tmp/ray/session_latest/logs. Often host "
            "memory ran out, which the node's dmesg shows.")),
    Signature("exception", WRAPPER, IN_ERROR,
        r"failed to import on the worker|failed to get register_center_actor|Engine core initialization failed"
        r"|EngineDeadError|WorkerProc initialization failed",
        say("A worker failed first. Its own error is further up, or in /tmp/ray/session_latest/logs.")),
    Signature("exception", WRAPPER, IN_ERROR, r"Inner error is reported as above",
        say("An operator failed earlier than the traceback shows. Run again with ASCEND_LAUNCH_BLOCKING=1, and read "
            "the first ERROR line in plog.")),
    Signature("exception", SYMPTOM, FINAL, r"Signal (?:6|4|8) \(SIG|Fatal Python error: Abort|Aborted +\(core dumped\)",
        say("Native code aborted the process. Its reason is in the lines just before, in that rank's own log.")),
    Signature("killed", SYMPTOM, FINAL, r"Signal 7 \(SIG|Bus error",
        say("A bus error often means that shared memory is too small. Check the container's --shm-size.")),
    Signature("killed", SYMPTOM, FINAL,
        r"Signal 11 \(SIG|Segmentation fault|exited on signal 11|return code(?: = -11|: 139)\b|SIGSEGV received"
        r"|terminated with signal SIGSEGV",
        say("Native code crashed. Run again with PYTHONFAULTHANDLER=1 to see in which package.")),
    Signature("killed", SYMPTOM, FINAL,
        r"Signal 9 \(SIG|exited on signal 9|Killed {5}|Killed$|return code(?: = -9|: 137)\b|non-zero code: -9\b"
        r"|status failed .{0,4000}code -9|The training process \d+ has exited|terminated with signal SIGKILL",
        _LIKELY_HOST_MEMORY),
    Signature("killed", SYMPTOM, IN_ERROR, r"killed by signal: Killed|abruptly died|SIGKILL", _LIKELY_HOST_MEMORY),
    Signature("killed", SYMPTOM, IN_ERROR, r"is killed by signal|exited unexpectedly|died unexpectedly|SIGSEGV",
        say("A worker process died. To see its error, run once without workers. Check host and shared memory too.")),
    Signature("killed", ECHO, FINAL, r"Signal 15 \(SIG|`Termination signal`|Kill this process with SIGTERM",
        _SEE_OTHER_RANKS),
    Signature("killed", ECHO, FINAL, r"failed \(exitcode: -9\)", _LIKELY_HOST_MEMORY),  # torchrun's table tells more
    Signature("killed", ECHO, ALONE, r"main process disappeared!", _SEE_OTHER_RANKS),
    Signature("cancelled", ECHO, IN_ERROR, r"FORCE STOP|device task abort",
        say("The device's tasks were stopped, as is done after a fault elsewhere. Look for the first error on the "
            "other ranks.")),
    Signature("exception", CAUSE, ALONE, r"what\(\): |: F [\w/.]{1,200}:\d+\] |F\d{4} \d\d:\d\d:\d\d\."),
    Signature("device", ECHO, IN_ERROR,
        rf"EE9999|EL9999|{_codes(507000, 507001, 507011, 507899, 507900, 507901)}"
        r"|NPU function error|ACL stream synchronize failed",
        say("CANN does not say why. Read the first ERROR line in plog, in ~/ascend/log, on every rank.")),

    # Verdicts
    Signature("exception", VERDICT, FINAL,
        r"failed \(exitcode: ?-?\d|exits with return code = -?[1-9]|Root Cause \(first|ERR\d{5} |HYDRA_FULL_ERROR=1 for"
        r"|ABORT!!!|Pod failed|status failed cmd|exited with non-zero (?:status|code)|Exited with exit code [1-9]"
        r"|exit with exception|Fatal Python error|`Process abort signal`|Training end with return code: -?[1-9]"
        r"|bootstrap is exiting with exit code [1-9]", _SEE_RANKS_LOG),
)
# fmt: on

UNKNOWN_EXCEPTION = Signature("exception", CAUSE, IN_ERROR, "")
_ALL = PatternSet(row.pattern for row in SIGNATURES)
ON_ITS_OWN = PatternSet(row.pattern for row in SIGNATURES if row.where is not IN_ERROR)

_FLAG = re.compile(r"--[a-z][\w-]{1,100}")
_AWAITED = re.compile(
    r"remote ?[Rr]ank(?:[ :]{1,3}\[?|\[)(\d{1,7})(?!\d)|\| +[\d.]{7,15}\((\d{1,7})\) +\|.{0,200}(?:time out|no connect)"
    r"|Ranks? (\d[\d, ]{0,200}) failed to pass|The node: (\d{1,7}) is timed out|pair_rank = (\d{1,7})"
)


@lru_cache(maxsize=4096)
def signature_of(text: str) -> Signature | None:
    """Return the first row that matches any part of the text."""
    words = _FLAG.sub("", text)  # launchers quote commands, and `--no-check-for-nan-in-loss` is no NaN
    return next((SIGNATURES[place] for place in _ALL.matching(words)), None)


def awaited_ranks(text: str) -> list[int]:
    """Return the ranks that a timeout's lines name as not answering."""
    return [int(rank) for groups in _AWAITED.findall(text) for rank in re.findall(r"\d+", " ".join(groups))]
