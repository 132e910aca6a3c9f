"""This module has the reasons for which a lock leaves a build out."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class LeftOut:
    """This record says why a build of the commit is not locked, and so can never load."""

    reason: str
    """The reason is one of the constants below, or one that a newer release wrote."""
    detail: str = field(default="", compare=False)
    """The command that left the build out prints this. The lock doesn't hold it."""


UNSIGNED = "unsigned"
BAD_SIGNATURE = "bad-signature"
DIGEST_MISMATCH = "digest-mismatch"
BAD_METADATA = "bad-metadata"
LICENSE = "license:"
"""A reason with this prefix names the licence, so that a new policy can restore the build."""
