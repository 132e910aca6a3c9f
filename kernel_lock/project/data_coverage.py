"""How much of a data set's configs its pin carries, and which files it leaves to streaming."""

from kernel_lock.lock.pins import DatasetPin
from kernel_lock.project.data_files import (
    configs_of,
    files_of,
    first_config,
    globs_of,
    lists_all,
    matching,
)


def carried_configs(pin: DatasetPin) -> dict[str, bool]:
    """Return the configs of which any file is carried, and for each whether all of them are."""
    return {
        name: files <= pin.files.keys() and all(lists_all(pin, each) for each in globs_of(config))
        for name, config in configs_of(pin).items()
        if not (files := files_of(pin, config)).isdisjoint(pin.files)
    }


def loads_by_path(pin: DatasetPin) -> bool:
    """Tell whether `datasets` finds the format in a folder of the carried files.

    It looks at the files of the first config, whichever config it is asked for.
    """
    first = next(iter(configs_of(pin)))
    return isinstance(first_config(pin), str) or carried_configs(pin).get(first, False)


def streamed_files(pin: DatasetPin) -> list[str]:
    """Return the data that a job streams, and that `sync` and `bundle` therefore leave out."""
    globs, paths = {*pin.streamed}, set()
    for config in configs_of(pin).values():
        # A config's whole folder also has files that `datasets` never reads.
        if isinstance(config, str) and globs.issuperset(globs_of(config)):
            globs.difference_update(globs_of(config))
            paths |= files_of(pin, config)
    return sorted(paths.union(matching([*pin.all_files], globs)) - pin.files.keys())
