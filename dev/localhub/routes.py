"""The Hub's replies to requests about one repository."""

import re
import time
from collections.abc import Callable, Sequence
from datetime import timezone
from typing import Any
from urllib.parse import parse_qs, quote, unquote, urlencode

import yaml

from dev.localhub.repository import Commit, File, Repository
from dev.localhub.server import Reply, Request

PAGE_SIZE = 1000
EXPANDED_PAGE_SIZE = 50
COMMITS_PAGE_SIZE = 50
_SIGNED_FOR_SECONDS = 3600


def refusal(status: int, code: str = "", message: str = "") -> Reply:
    reply = Reply.json({"error": message or code})
    reply.status = status
    reply.headers |= {"X-Error-Code": code} if code else {}
    reply.headers |= {"X-Error-Message": message} if message else {}
    return reply


def redirect(status: int, location: str, headers: dict[str, str] | None = None) -> Reply:
    return Reply(status, {"Location": location, "Content-Length": "0", **(headers or {})})


def content(request: Request, file: File, headers: dict[str, str]) -> Reply:
    start, end, status = 0, file.size, 200
    if wanted := re.fullmatch(r"bytes=(\d+)-(\d*)", request.headers.get("Range", "")):
        start, end, status = int(wanted[1]), min(int(wanted[2] or end) + 1, end), 206
        headers = {**headers, "Content-Range": f"bytes {start}-{end - 1}/{file.size}"}
    sizes = {"Content-Length": str(end - start), "Accept-Ranges": "bytes"}
    return Reply(status, {**headers, **sizes}, file.read(start, end))


def is_within_its_signature(request: Request) -> bool:
    terms = request.query
    return (
        terms.get("signature") == "secret"
        and time.time() < int(terms.get("expires", 0))
        and terms.get("range") in (None, request.headers.get("Range"))
    )


def _described(commit: str, facts: Commit) -> dict[str, Any]:
    return {
        "id": commit,
        "title": facts.title,
        "message": "",
        "date": facts.date.astimezone(timezone.utc).strftime("%Y-%m-%dT%H:%M:%S.000Z"),
        "authors": [{"user": "localhub"}],
    }


def _sibling(path: str, file: File, with_blob: bool) -> dict[str, Any]:
    large = {"size": file.size, "sha256": file.sha256, "pointerSize": len(file.in_git)}
    is_lfs = file.is_large and not file.xet_hash
    blob = {"blobId": file.oid, "size": file.size, **({"lfs": large} if is_lfs else {})}
    return {"rfilename": path, **(blob if with_blob else {})}


def _card_facts(commit: Commit) -> dict[str, Any]:
    """Return what the Hub derives from the YAML header of a repository's README.md."""
    readme = commit.files.get("README.md")
    header = readme and re.match(rb"---\n(.*?)\n---", readme.in_git, re.DOTALL)
    if not header:
        return {"tags": ["region:us"]}
    card = yaml.safe_load(header[1])
    facts = {key: card[key] for key in ("library_name", "pipeline_tag") if key in card}
    licenses = [card["license"]] if isinstance(card.get("license"), str) else card.get("license")
    tags = [*facts.values(), *card.get("tags", []), *(f"license:{each}" for each in licenses or [])]
    return {**facts, "cardData": card, "tags": [*tags, "region:us"]}


class Routes:
    def __init__(self, request: Request, repo: Repository, kind: str, hub: str, cdn: str) -> None:
        self._request = request
        self._repo = repo
        self._kind = kind
        self._is_signed_in = "Authorization" in request.headers
        self._has_access = not repo.gated or (self._is_signed_in and repo.terms_accepted)
        self._hub = hub
        self._cdn = cdn

    def api(self, route: str) -> Reply:
        name, _, rest = route.strip("/").partition("/")
        if name == "refs":
            return self._refs()
        if name == "xet-read-token":
            return self._xet_token()
        if name == "discussions":  # transformers looks there for converted weights.
            return Reply.json({"discussions": [], "count": 0, "start": 0})
        revision, _, path = map(unquote, rest.partition("/"))
        commit = self._repo.resolve(revision or "main")
        if commit is None and name:
            return refusal(404, "RevisionNotFound")
        if name == "tree":
            return self._tree(commit, path)
        if name == "paths-info":
            return self._paths_info(commit)
        if name == "commits":
            return self._commits(commit)
        return self._info(commit) if name in ("", "revision") else refusal(404)

    def _info(self, commit: str | None) -> Reply:
        repo = self._repo
        info: dict[str, Any] = {"id": repo.name, "sha": commit, "private": repo.private}
        info["gated"] = "auto" if repo.gated else False
        if self._kind != "kernel" and commit:
            facts, blobs = repo.commits[commit], self._flag("blobs")
            info |= _card_facts(facts)
            info["siblings"] = [_sibling(*each, blobs) for each in sorted(facts.files.items())]
        return Reply.json(info)

    def _xet_token(self) -> Reply:
        return Reply.of(
            b"{}",
            X_Xet_Cas_Url=self._repo.xet_store or "",
            X_Xet_Access_Token="secret",
            X_Xet_Token_Expiration=str(int(time.time()) + _SIGNED_FOR_SECONDS),
        )

    def _paths_info(self, commit: str) -> Reply:
        wanted = parse_qs(self._request.body.decode()).get("paths", [])
        entries = self._repo.commits[commit].listing("", is_recursive=True)
        return Reply.json([self._entry(path, file) for path, file in entries if path in wanted])

    def _flag(self, name: str) -> bool:
        return self._request.query.get(name, "").lower() in ("true", "1")

    def _gated(self) -> Reply:
        status = 403 if self._is_signed_in else 401
        return refusal(status, "GatedRepo", "Access to this repository is restricted")

    def file(self, route: str, *, is_redirected: bool) -> Reply:
        if not self._has_access:
            return self._gated()
        revision, _, path = map(unquote, route.partition("/"))
        commit = self._repo.resolve(revision)
        if commit is None:
            return refusal(404, "RevisionNotFound")
        headers = {"X-Repo-Commit": commit}
        file = self._repo.commits[commit].files.get(path)
        if file is None:
            reply = refusal(404, "EntryNotFound")
            reply.headers |= headers
            return reply
        if file.is_large:
            etag = file.xet_hash or file.sha256
            linked = {"X-Linked-Etag": f'"{etag}"', "X-Linked-Size": str(file.size)}
            if xet_hash := file.xet_hash or self._repo.xet_hashes.get(path):
                token = f"{self._hub}/api/{self._kind}s/{self._repo.name}/xet-read-token/{commit}"
                linked |= {"X-Xet-Hash": xet_hash, "Link": f'<{token}>; rel="xet-auth"'}
            return redirect(302, self._signed_url(file), headers | linked)
        if is_redirected or self._repo.private or self._repo.gated or not file.size:
            return content(self._request, file, {**headers, "ETag": f'"{file.oid}"'})
        folder = f"/api/resolve-cache/{self._kind}s/{self._repo.name}/{commit}"
        query = urlencode({self._request.path: "", "etag": f'"{file.oid}"'})
        location = f"{folder}/{quote(path, safe='')}?{query}"
        return redirect(307, location, {**headers, "X-Linked-Etag": f'"{file.oid}"'})

    def _signed_url(self, file: File) -> str:
        """Return a URL on the CDN. If the request has a range, the URL serves that range alone."""
        terms = {"signature": "secret", "expires": int(time.time()) + _SIGNED_FOR_SECONDS}
        if wanted := self._request.headers.get("Range"):
            terms["range"] = wanted
        return f"{self._cdn}/{file.sha256}?{urlencode(terms)}"

    def git(self) -> Reply:
        if not self._has_access:
            return self._gated()
        headers = {"Content-Type": "application/x-git-upload-pack-result"}
        return Reply(200, headers, self._repo.upload_pack(self._request.body))

    def _refs(self) -> Reply:
        def listed(refs: dict[str, str], folder: str) -> list[dict[str, str]]:
            return [
                {"name": name, "ref": f"refs/{folder}/{name}", "targetCommit": commit}
                for name, commit in refs.items()
            ]

        branches, tags = listed(self._repo.branches, "heads"), listed(self._repo.tags, "tags")
        return Reply.json({"branches": branches, "tags": tags, "converts": []})

    def _tree(self, commit: str, folder: str) -> Reply:
        entries = self._repo.commits[commit].listing(folder, self._flag("recursive"))
        if folder and not entries:
            return refusal(404, "EntryNotFound")
        size = EXPANDED_PAGE_SIZE if self._flag("expand") else PAGE_SIZE
        return self._page(entries, size, self._entry)

    def _commits(self, commit: str) -> Reply:
        size = int(self._request.query.get("limit", COMMITS_PAGE_SIZE))
        return self._page(list(self._repo.history(commit)), size, _described)

    def _page(self, entries: Sequence[Any], size: int, describe: Callable[..., object]) -> Reply:
        query = self._request.query
        start = int(query.get("cursor", 0))
        reply = Reply.json([describe(*each) for each in entries[start : start + size]])
        if start + size < len(entries):
            following = urlencode({**query, "cursor": start + size})
            reply.headers["Link"] = f'<{self._hub}{self._request.path}?{following}>; rel="next"'
        return reply

    def _entry(self, path: str, file: File | None) -> dict[str, Any]:
        if file is None:
            return {"type": "directory", "path": path, "size": 0, "oid": "0" * 40}
        entry = {"type": "file", "path": path, "size": file.size, "oid": file.oid}
        if file.xet_hash:  # This shape is inferred from what `huggingface_hub` reads.
            entry["xetHash"] = file.xet_hash if self._has_access else "*" * 64
        elif file.is_large:
            oid = file.sha256 if self._has_access else "*" * 64
            entry["lfs"] = {"oid": oid, "size": file.size, "pointerSize": len(file.in_git)}
        return entry
