"""Reading TOML settings, such as campaign files, and handling the paths in them."""

import tomllib
from pathlib import Path
from typing import Any

from zerortt.errors import InputError
from zerortt.readers.text import open_text


def read_settings(path: Path) -> dict[str, Any]:
    """Return the settings in a TOML file. Keys may be spelled like their flags, with hyphens."""
    with open_text(path) as text:
        content = "\n".join(line for _, line in text.lines())
    try:
        settings = tomllib.loads(content)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f'{path} is not valid TOML: {error}. Text and durations need quotes, as in "45m".') from None
    return {key.replace("-", "_"): value for key, value in settings.items()}


def beside(path: Path, files: Any) -> Any:
    """Resolve a path, or a list of them, against the folder of the file `path`: cron starts in the home folder."""
    if isinstance(files, list):
        return [beside(path, file) for file in files]
    return str(path.absolute().parent / Path(str(files)).expanduser())


def without_folders(value: Any) -> Any:
    """Return an option's value with paths cut to their file names, since folders can identify their owner."""
    if isinstance(value, list):
        return list(map(without_folders, value))
    return Path(value).name if isinstance(value, str) and value.startswith("/") else value
