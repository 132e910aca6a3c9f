"""Limits on size, count and time. `docs/guarantees.md` explains some."""

# Input. Each is far above real use, and only there to make a refusal quick.
LOCK_BYTES = 64_000_000
KERNELS_PER_LOCK = 2_000
FILES_PER_KERNEL = 250_000
FILES_PER_MODEL = 100_000
CONFIGS_PER_MODEL = 500
FILES_PER_DATASET = 300_000  # that the lock lists
WHOLE_DATASET_FILES = 2_000  # of a larger repository, the lock lists only the declared data
DEPENDENCY_DEPTH = 16
EXTENDS_DEPTH = 32
JSON_DEPTH = 32
LISTING_PAGES = 400
PATH_CHARACTERS = 1024
AUDITED_LINE_CHARACTERS = 2_000  # before a match, searched for the start of a comment
DOCUMENT_BYTES = 32_000_000  # one API reply, `metadata.json` or configuration file
METADATA_BYTES_PER_KERNEL = 128_000_000  # those of all its builds, which are in memory together
LICENSE_CHARACTERS = 2_000  # of an SPDX expression, whose parser is recursive
LICENSE_BRACKETS = 50
CONSTANT_LENGTH = 10_000  # of a text or list in scanned code, which can double one without end
MODEL_LAYERS = 2_000  # a larger model would take minutes to build, so its kernels are estimated
MODEL_MODULES = 500_000

# Histories and `diff`.
HISTORY_COMMITS = 1_000  # how far back one is read
COMMITS_TRIED = 20  # that are old enough, before giving up on a complete one
DIFF_FILE_BYTES = 1_000_000  # of one text file, unless all is asked for
DIFF_TEXT_BYTES = 256_000_000  # of one side of a kernel, which is in memory at once
DIFF_STEPS_PER_LINE = 300  # a step compares two lines; source code takes under fifty a line
DIFF_STEPS_PER_FILE = 3_000_000
DIFF_OLD_BUILDS = 50  # that a new build is compared with; with fewer, more is shown as new
MARKDOWN_BYTES = 60_000  # a pull request's description takes 65,536 characters

# One git request. Its pack may expand to twice what was asked for, deltas included.
BATCH_BYTES = 48_000_000
BATCH_FILES = 10_000
GIT_SECONDS = 10.0  # of silence or dripping, before single files take over
GIT_IDLE_PACKETS = 10_000

# A large file comes in ranges if one connection, once it has warmed up, is slower than this.
LARGE_FILE_BYTES = 64 << 20
FAST_BYTES_PER_SECOND = 150e6
WARM_UP_SECONDS = 0.25
# All the downloads of a process share the connections. A range waits in memory for those before
# it, so these two bound that memory.
CONNECTIONS = 28
RANGE_BYTES = 4 << 20
AHEAD_SECONDS = 4.0  # a file's ranges in flight hold what it receives in this time
FEWEST_RANGES = 4  # however little that is
BUSY_CORES = 2  # a process that uses these, or half of all, gains nothing from more connections
RANGE_ATTEMPTS = 3  # before the file is read from the top
RANGE_SETUP_SECONDS = 2.0  # allowed for connecting, when a first range is timed

# Threads and buffers.
SPECS_AT_ONCE = 8
REPOS_AT_ONCE = 4
SMALL_FILES_AT_ONCE = 20  # as many connections as the Hub's session keeps alive
FEW_FILES_AT_ONCE = 8  # as stock, for a server that refuses more, and for Xet
BUNDLE_FILES_AT_ONCE = 4
JOINED_BYTES = 512 << 10  # hashed and written at once: each smaller piece would wait for the GIL
BROADCAST_BYTES = 8 << 20  # one message between ranks

# Images.
IMAGE_LAYERS = 100  # Docker mounts about 125, and users may add their own
LAYER_BYTES = 10_000_000_000  # GHCR takes no larger layer
REGISTRY_TIMEOUT_FACTOR = 6  # a proxy such as Nexus is silent until it has fetched a whole layer
UPLOAD_SECONDS = 300.0  # of silence: a registry hashes and stores a layer before it answers

# Retrying.
ATTEMPTS = 5
WRONG_BYTES_ATTEMPTS = 3
PROGRESS_BYTES = 256 << 10  # an attempt that got this far is not counted
DRIP_SECONDS = 20.0  # a connection that brings less than DRIP_BYTES in this time has stalled
DRIP_BYTES = 10_000
REDIRECTS = 20
FIRST_BACKOFF_SECONDS = 0.5
SLOW_START_FACTOR = 3  # on the timeout, for replies that are computed before their first byte
QUOTA_WINDOW_SECONDS = 305.0  # the Hub's five minutes, and a little for clocks
HOOK_QUOTA_WINDOWS = 1  # a job's watchdog is running
COMMAND_QUOTA_WINDOWS = 12

# Writing to the cache.
PREFETCH_BYTES = 1 << 20  # a job fetches a model's files up to this size together
RESUME_ABOVE_BYTES = 1 << 20
INSTALL_ROUNDS = 4  # a cache can be cleared, or a link replaced, while we write

# Waiting for other processes.
SCRIPT_SECONDS = 300  # for another Python to say what it has installed
LOGIN_HELPER_SECONDS = 30.0  # for Docker's credential helper, which may ask a cloud
REPORT_LOCK_SECONDS = 2.0  # for another process to finish its line of a report
HEARTBEAT_SECONDS = 0.5
SILENT_WAIT_SECONDS = 5.0  # before a wait for another process is announced
PROGRESS_LINE_SECONDS = 15.0  # between the lines that long work writes to a log
STALL_SECONDS = 60.0  # without progress, before another process takes over a fetch
ABANDONED_SECONDS = 86_400.0  # without a write, before a partly fetched file is removed
CLEAN_UP_SECONDS = 5.0  # after SIGTERM, before a command exits whatever it is doing
PEER_SECONDS = 300.0  # without a word or progress from a rank, before a distributed sync gives up
