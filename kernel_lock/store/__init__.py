"""Verified bytes on disk: the cache, bundles, and the ways between them.

Bytes are compared with the lock in `Blob.checked` (`lock/blob.py`), and get there in two ways:

    fetched    any source -> `BlobSink` (`remote/sink.py`) -> `cache/writer.py`
    on disk    `Cache.ensure` -> `FileVerifier` (`cache/verifier.py`)

Files from a git pack come unnamed, so `BlobSink.offer` finds each by its hash (`Blob.of`).
`is_warm` (`cache/receipts.py`) decides whether an earlier verification still holds, and
`file_copies.py` copies files for which it does.
"""
