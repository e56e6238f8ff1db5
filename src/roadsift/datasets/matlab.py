"""Read a variable from a MATLAB file."""

import struct
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from scipy.io import loadmat

from roadsift.errors import UsageError

_HEADER, _TAG, _COMPRESSED = 128, 8, 15


def read_variable(file: Path, name: str) -> list[Any]:
    if not file.is_file():
        raise UsageError(f"{file} is missing.")
    try:
        _check(file.read_bytes())
        value = loadmat(file, simplify_cells=True)[name]
    except Exception as error:  # A damaged file can raise nearly anything.
        raise UsageError(f"{file} is not a MATLAB file that holds {name}.") from error
    return list(value) if isinstance(value, list) else np.atleast_1d(value).tolist()


def _check(content: bytes) -> None:
    """SciPy parses a compressed part before it comes to the checksum, and may crash the process on a damaged one."""
    order, at = {b"IM": "<", b"MI": ">"}[content[_HEADER - 2 : _HEADER]], _HEADER
    while at < len(content):
        kind, length = struct.unpack_from(f"{order}II", content, at)
        at += _TAG + length
        if kind == _COMPRESSED:
            zlib.decompress(content[at - length : at])
