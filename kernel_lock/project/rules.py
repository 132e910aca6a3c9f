"""Checking pins against the project's policy, without the Hub."""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from license_expression import ExpressionError, get_spdx_licensing

from kernel_lock import limits
from kernel_lock.errors import Finding, ForbiddenError
from kernel_lock.lock.blob import Blob
from kernel_lock.lock.pins import LICENSE, Build, DatasetPin, KernelPin, LeftOut, Lock, Pin
from kernel_lock.project.declarations import Declarations, Signer
from kernel_lock.project.policy import Policy
from kernel_lock.text import closest, closest_repo, command, short_list

Files = Mapping[str, Blob]

NOT_STATED = "NOASSERTION"
"""SPDX's word for a licence that is not stated."""

COMMIT_ALONE = ""
"""The fingerprint of a commit that is denied by its id, and not by its contents."""

_DOCUMENT = re.compile(
    r"(?i)(?:^|/)(?:(?:readme|licen[cs]e|notice|copying)(?:[-_]\w+)?(?:\.txt)?|\.git\w+"
    r"|\.eval_results/.*|.*\.(?:md|rst|pdf|cff|bib|ipynb|png|jpe?g|gif|webp|svg|mp4))$"
)

# The workflows that `kernels` itself accepts.
_DEFAULT_SIGNERS = tuple(
    Signer(
        f"https://github.com/huggingface/{repo}/.github/workflows/{workflow}.yaml@refs/heads/main",
        repository=f"https://github.com/huggingface/{repo}",
    )
    for repo, workflows in {
        "kernels-community": ("build", "build-mac", "build-windows", "sign-old-builds"),
        "kernels-community-rs": ("build",),
    }.items()
    for workflow in workflows
)


def policy_findings(policy: Policy, lock: Lock) -> Iterator[Finding]:
    """Yield each violation of the policy by the lock, and a note for what can't be checked."""
    policy = policy.with_fingerprints(lock.denied)
    for pin in lock.pins_by_kind:
        yield from _commit_violations(policy, pin)
        if isinstance(pin, KernelPin):
            yield from _build_violations(policy, pin)
    yield from unused_denials(policy, lock)
    if policy.licenses is not None:
        if unknown := [spec for spec, pin in lock.kernels.items() if pin.lacks_origins]:
            yield Finding(
                code="license-not-recorded",
                message=f"the lock is too old to show the licence of {short_list(unknown)}",
                remedy="run `kernel-lock lock` with the Hub in reach; it moves no pin",
            )
        yield from _misspelt_licenses(policy.licenses, lock)
    if policy.exclude_newer:
        message = "`exclude-newer` is not checked here: a lock holds no dates"
        yield Finding(code="not-checked", severity="note", message=message)


def refusals(policy: Policy, lock: Lock) -> list[ForbiddenError]:
    """Return an error for each pin of the lock that the policy forbids."""
    policy = policy.with_fingerprints(lock.denied)
    return [error for pin in lock.pins_by_kind if (error := refusal(policy, pin))]


def refusal(policy: Policy, pin: Pin, instead_of: KernelPin | None = None) -> ForbiddenError | None:
    """Return an error if the policy forbids the pin's commit, or all of a kernel's builds.

    If a kernel's pin replaces `instead_of`, forbidding a build that was allowed there is enough.
    """
    for finding in _commit_violations(policy, pin):
        return ForbiddenError(finding.message, finding.remedy or "")
    return _build_refusal(policy, pin, instead_of) if isinstance(pin, KernelPin) else None


def _commit_violations(policy: Policy, pin: Pin) -> Iterator[Finding]:
    """Yield the violations that rule out the whole commit."""
    if why := why_denied(policy, pin):
        yield Finding(
            code="denied",
            message=f"{pin.spec} at {pin.short_commit} {why}",
            remedy="name another commit in pyproject.toml"
            if pin.is_held
            else f"run `{command('update', *pin.spec.arguments)}`, with `--precise` to choose the "
            "commit, or with `--to REVISION` to take an earlier lock's pin, which needs no Hub",
        )
    spec, is_kernel = pin.spec, isinstance(pin, KernelPin)
    for publisher in _forbidden_publishers(policy, pin):
        yield Finding(
            code="publisher-not-allowed",
            message=f"{spec.title} comes from {publisher}, which is not in `allow-publishers`",
            remedy=f'allow "{publisher}", or decline it with the override "{spec}" = false'
            if is_kernel
            else f'add "{publisher}" to `allow-publishers`, or use another {spec.kind}',
        )
    if not is_kernel:  # A kernel's licences are judged build by build.
        for stated in sorted(_forbidden_licenses(policy, pin)):
            yield Finding(
                code="license-not-allowed",
                message=f"{spec.title} at {pin.short_commit} {_license_fault(stated)}",
                remedy=f"{_how_to_allow(stated)}, or use another {spec.kind}",
            )


def _forbidden_publishers(policy: Policy, pin: Pin) -> list[str]:
    if policy.publishers is None:
        return []
    # After a redirect both publishers count. With an override, only the one that it names does.
    names = (pin.override or pin.spec).repo, pin.repo
    # An old name, such as `gpt2`, has no publisher. The name that it redirects to has one.
    whole_names = [name for name in names if "/" in name] or [pin.repo]
    publishers = dict.fromkeys(name.partition("/")[0].lower() for name in whole_names)
    return [each for each in publishers if each not in policy.publishers]


# Denials


def why_denied(policy: Policy, pin: Pin) -> str | None:
    """Say how `deny` rules out the pin, in words that follow its name, or return `None`."""
    names = pin.repo, pin.spec.repo
    if policy.denies(pin.commit, *names):
        return "is in `deny`"
    denied = policy.denied_contents(*names)
    if denied and (twin := denied.get(fingerprint_of(pin))):
        return f"differs only in documents from {twin[:7]}, which is in `deny`"
    return None


def fingerprint_of(pin: Pin) -> str:
    """Return a pin's fingerprint. A data set has none, as its card and pictures decide its rows."""
    return fingerprint({} if isinstance(pin, DatasetPin) else pin.all_files)


def fingerprint(files: Files) -> str:
    """Return a hash that two commits share if they differ only in documents."""
    if not files:
        return COMMIT_ALONE
    pairs = sorted((path, str(blob)) for path, blob in without_documents(files).items())
    return f"sha256:{hashlib.sha256(json.dumps(pairs).encode()).hexdigest()}"


def without_documents(files: Files) -> dict[str, Blob]:
    return {path: blob for path, blob in files.items() if not _DOCUMENT.search(path)}


def unused_denials(policy: Policy, lock: Lock) -> Iterator[Finding]:
    """Yield a note for each repository in the project's own `deny` that the lock doesn't hold."""
    pins = [*lock.pins.values(), *lock.set_aside.values()]
    repos = {name.lower() for pin in pins for name in (pin.repo, pin.spec.repo)}
    for repo in sorted({spec.repo_key for spec in policy.deny - policy.shared_deny} - repos):
        likely = closest_repo(repo, repos)
        yield Finding(
            code="unused-deny",
            severity="note",
            message=f"`deny` names {repo}, which is not locked",
            remedy=f"did you mean `{likely}`?" if likely else "check the name, or delete the entry",
        )


# The licences of a kernel's builds


def without_forbidden(policy: Policy, pin: KernelPin) -> KernelPin:
    """Return the pin with each build under a forbidden licence moved to `left_out`."""
    left_out = {
        name: LeftOut(f"{LICENSE}{stated}", f"{name} {_license_fault(stated)}")
        for stated, names in _forbidden_builds(policy, pin).items()
        for name in names
    }
    builds = {name: build for name, build in pin.builds.items() if name not in left_out}
    return replace(pin, builds=builds, left_out={**pin.left_out, **left_out})


def allowed_again(policy: Policy, pin: KernelPin) -> set[str]:
    """Return the builds that were left out for a licence which is allowed now."""
    return {
        name
        for name, why in pin.left_out.items()
        if why.reason.startswith(LICENSE)
        if policy.licenses is None or is_allowed(why.reason.removeprefix(LICENSE), policy.licenses)
    }


def _build_violations(policy: Policy, pin: KernelPin) -> Iterator[Finding]:
    for stated, names in _forbidden_builds(policy, pin).items():
        yield Finding(
            code="license-not-allowed",
            message=f"{pin.spec} at {pin.short_commit} {_license_fault(stated)}: "
            f"{short_list(names)}",
            remedy=f"run `kernel-lock lock` to leave those builds out, or {_how_to_allow(stated)}",
        )


def _build_refusal(
    policy: Policy, pin: KernelPin, instead_of: KernelPin | None
) -> ForbiddenError | None:
    forbidden = _forbidden_builds(policy, pin)
    is_all = sum(map(len, forbidden.values())) == len(pin.builds)
    had = without_forbidden(policy, instead_of).builds if instead_of else {}
    for stated, names in forbidden.items():
        if is_all or had.keys() & names:
            return ForbiddenError(
                f"{pin.spec} at {pin.short_commit} {_license_fault(stated)}",
                f"pin another commit, or {_how_to_allow(stated)}",
            )
    return None


def _forbidden_builds(policy: Policy, pin: KernelPin) -> dict[str, list[str]]:
    """Return the names of the builds under each forbidden licence.

    A build is skipped if it was locked by a release that recorded no licences.
    """
    forbidden, builds = _forbidden_licenses(policy, pin), defaultdict(list)
    for name, build in pin.builds.items():
        if (stated := build.license or "") in forbidden and not build.lacks_origin:
            builds[stated].append(name)
    return builds


# Licence expressions


def is_allowed(stated: str, allowed: Collection[str]) -> bool:
    """Tell whether the stated licence is allowed.

    `A OR B` needs one of the two, and `A AND B` both. Any other text must be listed as it stands.
    """
    names = {_canonical(name) for name in allowed}
    if _canonical(stated or NOT_STATED) in names:
        return True
    expression = _parse(stated)
    return expression is not None and _holds(expression, names)


def spdx_expression(stated: str) -> str | None:
    """Return a stated licence in SPDX's spelling, or `None` unless SPDX lists all its parts."""
    expression = _parse(stated)
    if expression is None or _licensing().unknown_license_keys(expression):
        return None
    return None if "LicenseRef-" in str(expression) else str(expression)


def _forbidden_licenses(policy: Policy, pin: Pin) -> set[str]:
    if policy.licenses is None:
        return set()
    return {stated for stated in pin.licenses if not is_allowed(stated, policy.licenses)}


def _license_fault(stated: str) -> str:
    if stated:
        return f"is under {stated}, which is not in `allow-licenses`"
    return "states no licence, and `allow-licenses` asks for one"


def _how_to_allow(stated: str) -> str:
    return f'add "{stated or NOT_STATED}" to `allow-licenses`'


def _misspelt_licenses(allowed: frozenset[str], lock: Lock) -> Iterator[Finding]:
    stated = {each for pin in lock.pins.values() for each in pin.licenses}
    for name in sorted(allowed - stated):
        if not name.startswith("LicenseRef-") and (likely := likely_id(name)):
            yield Finding(
                code="unknown-license",
                severity="note",
                message=f"`{name}` in `allow-licenses` is no SPDX id",
                remedy=f"did you mean `{likely}`?",
            )


def likely_id(name: str) -> str | None:
    """Return the SPDX id that `name` probably misspells, or `None` if it is valid or unlike any."""
    return None if spdx_expression(name) else closest(name, _licensing().known_symbols)


def _holds(expression: Any, names: set[str]) -> bool:
    licensing = _licensing()
    if isinstance(expression, licensing.AND | licensing.OR):
        combine = all if isinstance(expression, licensing.AND) else any
        return combine(_holds(part, names) for part in expression.args)
    # An exception on SPDX's list only grants more rights, so it is enough to allow its licence.
    symbols = [expression]
    if (exception := getattr(expression, "exception_symbol", None)) and exception.is_exception:
        symbols.append(expression.license_symbol)
    return any(str(symbol).casefold() in names for symbol in symbols)


def _canonical(text: str) -> str:
    expression = _parse(text)
    return (text if expression is None else str(expression)).casefold()


@cache
def _parse(text: str) -> Any:
    if len(text) > limits.LICENSE_CHARACTERS or text.count("(") > limits.LICENSE_BRACKETS:
        return None
    try:
        return _licensing().parse(text)
    except (ExpressionError, AssertionError, IndexError, TypeError, RecursionError):
        return None  # The parser raises the last four for text such as `()`.


@cache
def _licensing() -> Any:
    return get_spdx_licensing()


# Signatures


def accepted_signers(declarations: Declarations, pin: KernelPin) -> tuple[Signer, ...]:
    """Return the signers that may sign the pin's builds, or `()` if no signature is needed.

    A fork needs a signature if the kernel that it replaces does.
    """
    host = pin.repo.partition("/")[0].lower()
    if not any(map(declarations.requires_signature, (host, pin.spec.publisher))):
        return ()
    return declarations.signers.get(host) or _DEFAULT_SIGNERS


def unverified_builds(
    declarations: Declarations, pin: KernelPin, project_folder: Path
) -> list[Build]:
    """Return the builds that the lock doesn't show to be signed as today's settings require."""
    signers = accepted_signers(declarations, pin)
    identities = {signer.identity for signer in signers}
    rules = {signer_rule(signer, declarations, project_folder) for signer in signers}
    return [
        build
        for build in (pin.builds.values() if signers else ())
        if build.signer not in identities
        or (build.signer_rule not in {None, *rules} and None not in rules)
    ]


def builds_without_a_rule(pin: KernelPin) -> list[Build]:
    """Return the signed builds that have no `signer_rule`, which older locks didn't record."""
    return [build for build in pin.builds.values() if build.signer and not build.signer_rule]


def signer_rule(signer: Signer, declarations: Declarations, project_folder: Path) -> str | None:
    """Return a hash of the signer and the trust root, or `None` if that root can't be read."""
    try:
        name = declarations.trust_root
        root = name and json.loads((project_folder / name).read_bytes())
    except (OSError, ValueError):
        return None
    facts = json.dumps([signer.identity, signer.issuer, signer.repository, root], sort_keys=True)
    return hashlib.sha256(facts.encode()).hexdigest()[:16]
