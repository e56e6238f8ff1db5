"""Tell which files the library holds already, wherever they are now."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from roadsift.errors import UnreadableError
from roadsift.footage.files import MediaFile, fingerprint
from roadsift.progress import Progress
from roadsift.store.records import FileState, Source


def state_of(file: MediaFile) -> FileState:
    return FileState(file.path, file.size, file.mtime_ns)


def recognise(
    files: Sequence[MediaFile], known: dict[str, Source], failures: dict[Path, str], progress: Progress
) -> tuple[list[Source], dict[MediaFile, str]]:
    """The known sources among the files, and the new files, each with its fingerprint if that had to be taken.

    Brings the paths in `known` up to date, and adds what cannot be read to `failures`.
    """
    by_state = {state: source.fingerprint for source in known.values() for state in source.files}
    contents = {file: by_state.get(state_of(file), "") for file in files}
    # Only a file of a known size can be a known one that was moved, copied or touched.
    sizes = {state.size for state in by_state}
    if doubtful := [file for file in files if not contents[file] and file.size in sizes]:
        with progress.task("Recognising files", sum(file.size for file in doubtful), "bytes") as advance:
            for file in doubtful:
                try:
                    contents[file] = fingerprint(file.path, advance)
                except UnreadableError as error:
                    failures[file.path] = str(error)
                    del contents[file]
    seen, new = defaultdict(list), {}
    for file, content in contents.items():
        if content in known:
            seen[content].append(state_of(file))
        else:
            new[file] = content
    for content, source in known.items():
        if content in seen or len(source.files) > 1:
            known[content] = found_at(source, seen.get(content, []), progress)
    return [known[content] for content in seen], new


def found_at(source: Source, states: Collection[FileState], progress: Progress) -> Source:
    """A known source with the files that hold it now. If none does, it keeps the path at which it last was."""
    present = {state.path: state for state in states}
    kept = [present.pop(file.path, file) for file in source.files if file.path in present or _is_unchanged(file)]
    files = (*kept, *present.values()) or source.files
    for copy in files[max(len(kept), 1) :] if present else ():
        progress.note(f"{copy.path} is a copy of {files[0].path}, and is not indexed twice.")
    return source if files == source.files else replace(source, files=files)


def _is_unchanged(state: FileState) -> bool:
    try:
        status = state.path.stat()
    except OSError:
        return False
    return (status.st_size, status.st_mtime_ns) == (state.size, state.mtime_ns)
