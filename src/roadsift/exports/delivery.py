"""Hand over a set of files whole, and in the place of no other."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from zipfile import ZipFile

from roadsift.errors import UsageError
from roadsift.files import UnwritableError


@contextmanager
def delivering(out: Path) -> Iterator[tuple[Path, list[Path]]]:
    """A scratch folder whose files end up in the folder or ZIP file `out`, and a list that then names them.

    Nothing arrives unless the block ends well, and no file is ever replaced.
    """
    is_zip, delivered = out.suffix.lower() == ".zip" and not out.is_dir(), list[Path]()
    if not out.is_dir():
        _refuse_existing([out])
    target = out.parent if is_zip else out
    try:
        nearest = next(folder for folder in (target.absolute(), *target.absolute().parents) if folder.exists())
        with tempfile.TemporaryDirectory(prefix=".", dir=nearest) as name:
            yield (scratch := Path(name)), delivered
            files = sorted(scratch.iterdir())
            if is_zip:
                with ZipFile(scratch / out.name, "w") as archive:
                    for file in files:
                        archive.write(file, file.name)
                files = [scratch / out.name]
            _refuse_existing([target / file.name for file in files])
            target.mkdir(parents=True, exist_ok=True)
            delivered += [file.rename(target / file.name) for file in files]
    except OSError as error:
        raise UnwritableError(f"Cannot write {out}: {error.strerror or error}") from error


def _refuse_existing(paths: Sequence[Path]) -> None:
    for path in paths:
        if path.exists() or path.is_symlink():
            raise UsageError(f"{path} exists, and evidence never replaces a file. Choose another name or folder.")
