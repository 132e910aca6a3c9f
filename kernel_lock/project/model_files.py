"""From a model's declared choice of files to the paths that are carried. No Hub is needed."""

import glob
import posixpath
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from kernel_lock.lock.blob import Blob, is_bytecode
from kernel_lock.lock.pins import FileChoice, FilesPin
from kernel_lock.project.default_files import (
    PIPELINE_INDEX,
    Indexes,
    default_files,
    is_weights,
    loadable_weights,
    presumed_indexes,
)
from kernel_lock.project.weight_names import is_auxiliary, is_projector, parse_weights
from kernel_lock.text import closest, short_list

_LARGEST_SMALL_FILE = 50_000_000  # The largest tokenizers have about 35 MB.
_TEXT_SUFFIXES = (".json", ".jinja", ".py", ".txt", ".model", ".yaml", ".md")


def choose_files(
    listing: Mapping[str, Blob], choices: Iterable[FileChoice], indexes: Indexes | None = None
) -> set[str]:
    """Return the paths of a commit that any of the choices asks for.

    An index that is not in `indexes` is taken to name what the names of the files suggest.
    """
    chosen = {path for choice in choices for path in _chosen(listing, choice, indexes or {})}
    return {path for path in chosen if not is_bytecode(path)}


def with_files(pin: FilesPin, choices: Iterable[FileChoice]) -> FilesPin:
    """Return the pin, set to carry the files that the choices ask for.

    A file is kept from jobs only if every choice excludes it.
    """
    listing, choices = pin.all_files, list(choices)
    chosen = choose_files(listing, choices, pin.indexes)
    excluded = [matching(listing, choice.exclude) for choice in choices]
    return replace(
        pin,
        files={path: blob for path, blob in listing.items() if path in chosen},
        other_files={path: blob for path, blob in listing.items() if path not in chosen},
        excluded=frozenset(set.intersection(*excluded) - chosen if excluded else ()),
    )


def lacks_only_extras(pin: FilesPin, wanted: FilesPin, choices: Sequence[FileChoice]) -> bool:
    """Tell whether `pin` falls short of `wanted` only in default files that no loader looks for.

    That is so if an earlier release, with a narrower default, made the pin. An edit of the
    declarations would show in other files.
    """
    missing = wanted.files.keys() - pin.files.keys()
    named = choose_files(pin.all_files, (replace(choice, subfolders=()) for choice in choices))
    is_pipeline = PIPELINE_INDEX in wanted.files

    def is_looked_for(path: str) -> bool:
        if file := parse_weights(path):
            is_main = not file.folder and file.name != "open_clip_model"
            return file.is_standard and (is_main or is_pipeline)
        return path.endswith(_TEXT_SUFFIXES) and not is_auxiliary(path)

    return (
        bool(missing)
        and not any(path in named or is_looked_for(path) for path in missing)
        and _has_weights(pin) >= _has_weights(wanted)
    )


def lost_weights(old: FilesPin, new: FilesPin) -> list[str]:
    """Return the weights that `old` carried, and for which `new` carries no stand-in.

    Only a library that looks for standard names turns to another copy by itself.
    """
    had = sorted(filter(is_weights, old.files))
    if not _has_weights(new):
        return had
    offered = {file.weights for path in new.all_files if (file := parse_weights(path))}
    lost = (_loadable(old) & offered) - _loadable(new)
    left_behind = new.other_files.keys() - new.excluded
    return [
        file.path
        for file in filter(None, map(parse_weights, had))
        if file.weights in lost or (file.path in left_behind and not file.is_standard)
    ]


def choice_warnings(pin: FilesPin, choice: FileChoice) -> list[str]:
    """Return a warning for each part of the choice that probably doesn't do what was meant."""
    paths = {**pin.files, **pin.other_files}
    wanted = (*(choice.files or ()), *choice.include, *choice.exclude, choice.gguf_file)
    warnings = []
    for pattern in dict.fromkeys(filter(None, wanted)):
        if not matching(paths, [pattern]):
            likely = closest(pattern, paths)
            guess = f"; did you mean `{likely}`?" if likely else ""
            warnings.append(f"`{pattern}` matches no file of {pin.spec}{guess}")
    spare = sorted(filter(is_weights, pin.other_files))
    wants_weights = choice.files is None and not matching(spare, choice.exclude)
    if wants_weights and spare and not _has_weights(pin):
        warnings.append(
            f"no weights of {pin.spec} are carried; "
            f"choose among {short_list(spare)} with `--include`"
        )
    return warnings


def matching(paths: Collection[str], patterns: Iterable[str]) -> set[str]:
    """Return the paths that match a glob. `*` crosses folders, and `name/` is a whole folder."""
    found = set()
    for pattern in patterns:
        if pattern in paths:
            found.add(pattern)
        wildcard = f"{pattern}*" if pattern.endswith("/") else pattern
        if glob.has_magic(wildcard):  # A list can have thousands of plain paths.
            found.update(path for path in paths if fnmatchcase(path, wildcard))
    return found


def _chosen(listing: Mapping[str, Blob], choice: FileChoice, indexes: Indexes) -> set[str]:
    paths = matching(listing, choice.include)
    for folder in choice.subfolders if choice.files is None else ():
        paths |= _default_in(f"{folder}/" if folder else "", listing, choice, indexes)
    if choice.small_files:
        usual = _default_in("", listing, FileChoice(), indexes)
        paths |= {p for p in usual if listing[p].size <= _LARGEST_SMALL_FILE and not is_weights(p)}
    named = listing.keys() & {*(choice.files or ()), *choice.include}
    return (paths - matching(paths, choice.exclude)) | named


def _default_in(
    prefix: str, listing: Mapping[str, Blob], choice: FileChoice, indexes: Indexes
) -> set[str]:
    def inside(paths: Iterable[str]) -> tuple[str, ...]:
        return tuple(path.removeprefix(prefix) for path in paths if path.startswith(prefix))

    sizes = {path: listing[prefix + path].size for path in inside(listing)}
    known = {path: inside(indexes[prefix + path]) for path in inside(indexes)}
    found = default_files(sizes, presumed_indexes(sizes) | known, choice.gguf_file)
    paths = {prefix + path for path in found}
    shards = (path for index in indexes.keys() & paths for path in indexes[index])
    return paths | (listing.keys() & shards)  # These can lie outside the folder.


def _has_weights(pin: FilesPin) -> bool:
    """Tell whether the pin carries any weights, apart from a GGUF's projector."""
    names = map(posixpath.basename, pin.files)  # In any folder, `checkpoint-5/` included.
    return any(is_weights(name) and not is_projector(name) for name in names)


def _loadable(pin: FilesPin) -> set[tuple[str, str]]:
    return loadable_weights(pin.files, {**presumed_indexes(pin.all_files), **pin.indexes})
