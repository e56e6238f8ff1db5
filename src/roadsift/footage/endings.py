"""What a file's own bytes, and the system, say about whether it is still being written."""

import os
import stat
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, Literal

Ending = Literal["blank", "open", "unknown", "closed"]
"""A blank file has only been reserved. Streams have no mark at their end, so theirs is unknown."""

_SAMPLE = 4096
_MOST_CHUNKS = 1000
_FIRST_BOXES = (b"ftyp", b"styp", b"moov", b"mdat", b"free", b"wide")
_EBML, _SEGMENT = bytes.fromhex("1a45dfa3"), bytes.fromhex("18538067")
_TS_SYNC, _TS_PACKET = b"\x47", 188


def ending_of(file: BinaryIO) -> Ending:
    size, head = os.fstat(file.fileno()).st_size, file.read(_SAMPLE)
    if not any(head):
        return "blank"
    file.seek(max(size - _SAMPLE, 0))
    # Space that was reserved and is not filled yet reads as zeros.
    if not any(tail := file.read(_SAMPLE)) or _has_holes(file, size):
        return "open"
    if head[4:8] in _FIRST_BOXES:
        return _of_boxes(file, size, tail)
    if head.startswith(_EBML):
        is_closed = _matroska_end(head) == size
    elif head.startswith(b"RIFF"):
        is_closed = _riff_end(file) == size
    elif head.startswith(b"\x89PNG"):
        is_closed = tail[-8:-4] == b"IEND"
    elif head.startswith(b"\xff\xd8") and not file.name.lower().endswith((".mjpeg", ".mjpg")):
        is_closed = tail.rstrip(b"\0").endswith(b"\xff\xd9")
    else:
        return "open" if head[::_TS_PACKET][:3] == 3 * _TS_SYNC and size % _TS_PACKET else "unknown"
    return "closed" if is_closed else "open"


def being_written() -> set[tuple[int, int]]:
    """The device and inode of each file that a process has open for writing.

    Only Linux tells, and only of this machine's processes that this user may see.
    """
    found = set()
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError), os.scandir(process / "fd") as links:
            for link in links:
                with suppress(OSError):
                    if link.stat(follow_symlinks=False).st_mode & stat.S_IWUSR:
                        found.add(((status := link.stat()).st_dev, status.st_ino))
    return found


def _has_holes(file: BinaryIO, size: int) -> bool:
    with suppress(AttributeError, OSError):  # not every system tells
        return file.seek(0, os.SEEK_HOLE) < size
    return False


def _of_boxes(file: BinaryIO, size: int, tail: bytes) -> Ending:
    """An MP4 is closed once it has its index and its boxes fill it. One in fragments is whole after each of those."""
    end, names = 0, set()
    for _ in range(_MOST_CHUNKS):
        file.seek(end)
        header = file.read(16)
        length, name = int.from_bytes(header[:4]), header[4:8]
        if name == b"moof":
            return "closed" if tail[-12:-8] == b"mfro" else "unknown"
        length = int.from_bytes(header[8:]) if length == 1 else length
        if length < 8 or end + length > size:
            break
        end += length
        names.add(name)
    return "closed" if end == size and b"mdat" in names and names & {b"moov", b"meta"} else "open"


def _matroska_end(head: bytes) -> int | None:
    """A writer states the length of the segment when it closes the file."""
    if (at := head.find(_SEGMENT) + len(_SEGMENT)) < len(_SEGMENT) or at >= len(head):
        return None
    width = 9 - head[at].bit_length()
    return at + width + int.from_bytes(head[at : at + width]) % (1 << 7 * width)


def _riff_end(file: BinaryIO) -> int:
    """An AVI of over a gigabyte is several chunks."""
    end = 0
    for _ in range(_MOST_CHUNKS):
        file.seek(end)
        if not (header := file.read(8)).startswith(b"RIFF"):
            break
        end += 8 + int.from_bytes(header[4:], "little")
    return end
