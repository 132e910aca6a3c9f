"""A repository: plain files in real git, and large ones beside it."""

import hashlib
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timezone
from functools import cached_property
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

Files = Mapping[str, bytes | Path]
"""Contents by path. A `Path` stands for a file too large to keep in memory."""

Listing = list[tuple[str, "File | None"]]
"""Each path with its file, or with `None` for a folder."""

_LARGE_SUFFIXES = (
    *(".so", ".bin", ".zip", ".safetensors", ".gguf", ".onnx", ".h5", ".pt"),
    *(".arrow", ".gz", ".parquet", ".tar"),
)
_CHUNK_BYTES = 1 << 20
# No configuration of the user's, and no clock: the same files make the same commit anywhere.
_GIT = (
    "env",
    "GIT_CONFIG_GLOBAL=/dev/null",
    "GIT_CONFIG_NOSYSTEM=1",
    "GIT_PROTOCOL=version=2",
    "git",
)
_COMMITTER = "localhub <localhub@example.invalid>"
DEFAULT_DATE = datetime.fromtimestamp(1_700_000_000, timezone.utc)
DEFAULT_TITLE = "Upload builds"
_XET_UPLOAD = """\
import hf_xet, sys
with hf_xet.XetSession().new_upload_commit(endpoint=sys.argv[1]) as commit:
    upload = commit.start_upload_file(sys.argv[2])
print(upload.result().xet_info.hash)
"""


@dataclass(frozen=True)
class File:
    content: bytes | Path
    is_large: bool
    algorithm: str
    xet_hash: str | None = None
    """The only hash of a large file in a Xet V2 repository. Other files have none."""

    @cached_property
    def size(self) -> int:
        return len(self.content) if isinstance(self.content, bytes) else self.content.stat().st_size

    @cached_property
    def sha256(self) -> str:
        hasher = hashlib.sha256()
        for chunk in self.read(0, self.size):
            hasher.update(chunk)
        return hasher.hexdigest()

    @cached_property
    def in_git(self) -> bytes:
        if isinstance(self.content, bytes) and not self.is_large:
            return self.content
        if self.xet_hash:  # The real pointer's text is not known.
            return f"xet {self.xet_hash}\nsize {self.size}\n".encode()
        spec = "version https://git-lfs.github.com/spec/v1"
        return f"{spec}\noid sha256:{self.sha256}\nsize {self.size}\n".encode()

    @cached_property
    def oid(self) -> str:
        return hashlib.new(
            self.algorithm, b"blob %d\0" % len(self.in_git) + self.in_git
        ).hexdigest()

    def read(self, start: int, end: int) -> Iterator[bytes]:
        if isinstance(self.content, bytes):
            yield self.content[start:end]
            return
        with self.content.open("rb") as file:
            file.seek(start)
            for position in range(start, end, _CHUNK_BYTES):
                yield file.read(min(_CHUNK_BYTES, end - position))


@dataclass(frozen=True)
class Commit:
    title: str
    files: dict[str, File]
    date: datetime
    parent: str | None
    _listings: dict[tuple[str, bool], Listing] = field(default_factory=dict)

    def listing(self, folder: str, is_recursive: bool) -> Listing:
        """Return the entries below a folder. They are cached, so that each page is quick."""
        if (folder, is_recursive) not in self._listings:
            prefix = f"{folder}/" if folder else ""
            self._listings[folder, is_recursive] = [
                (path, file)
                for path, file in self._tree
                if path.startswith(prefix) and (is_recursive or "/" not in path[len(prefix) :])
            ]
        return self._listings[folder, is_recursive]

    @cached_property
    def _tree(self) -> Listing:
        folders = {path[:at] for path in self.files for at, char in enumerate(path) if char == "/"}
        return sorted({**dict.fromkeys(folders), **self.files}.items())


class Repository:
    def __init__(self, folder: Path, name: str, algorithm: str = "sha1") -> None:
        self.name = name
        self.algorithm = algorithm
        self.private = False
        self.gated = False
        self.terms_accepted = True
        """Whether a token may read the files of a gated repository."""
        self.xet_store: str | None = None
        """The `local://` address of the `hf_xet` store that serves the files in `xet_hashes`."""
        self.xet_hashes: dict[str, str] = {}
        self.is_xet_v2 = False
        self.branches: dict[str, str] = {}
        self.tags: dict[str, str] = {}
        self.commits: dict[str, Commit] = {}
        self._folder = folder
        self._numbers = count()
        self._files: dict[tuple[bytes | Path, bool], File] = {}
        folder.mkdir(parents=True)
        self._git("init", "--quiet", "--bare", "--template=", f"--object-format={algorithm}")

    def use_xet_v2(self) -> None:
        """Keep large files in a real store of `hf_xet`, with no SHA-256. Call this first."""
        self.is_xet_v2, self.xet_store = True, f"local://{self._folder / 'xet'}"

    def commit(
        self, branch: str, files: Files, title: str = DEFAULT_TITLE, date: datetime = DEFAULT_DATE
    ) -> str:
        """Make `files` the whole content of `branch`. Returns the commit."""
        stored = {path: self._file(path, content) for path, content in files.items()}
        marks = {file: mark for mark, file in enumerate(dict.fromkeys(stored.values()), 2)}
        script = [
            b"blob\nmark :%d\n%b" % (mark, _data(file.in_git)) for file, mark in marks.items()
        ]
        script += [
            f"commit refs/commits/{next(self._numbers)}\nmark :1\n".encode(),
            f"committer {_COMMITTER} {date.timestamp():.0f} +0000\n".encode(),
            _data(title.encode()),
            f"from {self.branches[branch]}\n".encode() if branch in self.branches else b"",
            b"deleteall\n",
            *(f"M 644 :{marks[file]} {path}\n".encode() for path, file in stored.items()),
            b"\nget-mark :1\n",
        ]
        commit = self._git("fast-import", "--quiet", stdin=b"".join(script)).strip()
        self.commits[commit] = Commit(title, stored, date, self.branches.get(branch))
        self.branches[branch] = commit
        return commit

    def upload(
        self, branch: str, files: Files, title: str = DEFAULT_TITLE, date: datetime = DEFAULT_DATE
    ) -> str:
        """Replace the variants that `files` has and keep the others, as `kernel-builder` does."""
        replaced = tuple({"/".join(path.split("/")[:2]) + "/" for path in files})
        before = self.head(branch).files if branch in self.branches else {}
        kept = {path: f.content for path, f in before.items() if not path.startswith(replaced)}
        return self.commit(branch, {**kept, **files}, title, date)

    def history(self, commit: str | None) -> Iterator[tuple[str, Commit]]:
        """Yield a commit and its ancestors, newest first."""
        while commit in self.commits:
            yield commit, self.commits[commit]
            commit = self.commits[commit].parent

    def head(self, branch: str) -> Commit:
        return self.commits[self.branches[branch]]

    def resolve(self, revision: str) -> str | None:
        name = revision.removeprefix("refs/heads/").removeprefix("refs/tags/")
        if commit := self.branches.get(name) or self.tags.get(name):
            return commit
        matches = [commit for commit in self.commits if len(name) >= 7 and commit.startswith(name)]
        return matches[0] if len(matches) == 1 else None

    def forget(self, commit: str) -> None:
        """Remove a commit and its files, as a squash of the history does."""
        del self.commits[commit]
        self.branches = {name: head for name, head in self.branches.items() if head != commit}
        for ref in self._git("for-each-ref", "--format=%(refname)", "--points-at", commit).split():
            self._git("update-ref", "-d", ref)
        self._git("gc", "--quiet", "--prune=now")

    def repack(self) -> None:
        """Let git choose good deltas. Until then, each file is a delta of the one before it."""
        self._git("repack", "-a", "-d", "-f", "-q")

    def large_file(self, sha256: str) -> File | None:
        files = list(self._files.values())
        return next((file for file in files if file.is_large and file.sha256 == sha256), None)

    def upload_pack(self, request: bytes) -> Iterator[bytes]:
        command = [*_GIT, "upload-pack", "--stateless-rpc", str(self._folder)]
        pipe = subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL) as git:
            assert git.stdin and git.stdout
            git.stdin.write(request)
            git.stdin.close()
            while chunk := git.stdout.read1(_CHUNK_BYTES):
                yield chunk

    def _file(self, path: str, content: bytes | Path) -> File:
        is_large = isinstance(content, Path) or path.endswith(_LARGE_SUFFIXES)
        if (content, is_large) not in self._files:
            xet_hash = self._upload_to_xet(content) if is_large and self.is_xet_v2 else None
            self._files[content, is_large] = File(content, is_large, self.algorithm, xet_hash)
        return self._files[content, is_large]

    def _upload_to_xet(self, content: bytes | Path) -> str:
        """Store a content, and return the hash that `hf_xet` gave it."""
        with TemporaryDirectory() as folder:
            path = content if isinstance(content, Path) else Path(folder, "upload")
            if isinstance(content, bytes):
                path.write_bytes(content)
            command = [sys.executable, "-c", _XET_UPLOAD, str(self.xet_store), str(path)]
            quiet = {**os.environ, "HF_HOME": folder, "HF_XET_TELEMETRY_ENABLED": "0"}
            return subprocess.check_output(command, env=quiet, text=True).strip()

    def _git(self, *arguments: str, stdin: bytes = b"") -> str:
        command = [*_GIT, f"--git-dir={self._folder}", *arguments]
        return subprocess.run(command, input=stdin, capture_output=True, check=True).stdout.decode()


def _data(content: bytes) -> bytes:
    return b"data %d\n%b\n" % (len(content), content)
