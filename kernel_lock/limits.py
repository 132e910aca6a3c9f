"""Every bound on size and time. `docs/guarantees.md` states them for users."""

# Input. Each is far above real use, and only there to make a refusal quick.
LOCK_BYTES = 64_000_000
KERNELS_PER_LOCK = 2_000
FILES_PER_KERNEL = 250_000
DEPENDENCY_DEPTH = 16
LISTING_PAGES = 400
DOCUMENT_BYTES = 32_000_000  # one API reply, `metadata.json` or configuration file

# One git request. Its pack may expand to twice what was asked for, deltas included.
BATCH_BYTES = 48_000_000
BATCH_FILES = 10_000

# Waiting.
ATTEMPTS = 5
FIRST_BACKOFF_SECONDS = 0.5
QUOTA_WINDOW_SECONDS = 305.0  # the Hub's five minutes, and a little for clocks
HOOK_QUOTA_WINDOWS = 1  # a job's watchdog is running
COMMAND_QUOTA_WINDOWS = 12
STALL_SECONDS = 60.0  # without progress, before another process takes over a fetch
PEER_SECONDS = 300.0  # without a word or progress from a rank, before a distributed sync gives up
