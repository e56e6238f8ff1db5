"""The forms that answers take."""

import json
import re
from pathlib import Path
from typing import Any

from fastapi.responses import FileResponse, JSONResponse, Response

from roadsift.web.guards import DOCUMENT_POLICY


class Json(JSONResponse):
    def render(self, content: Any) -> bytes:
        # Escaped to ASCII, because not every file name is valid UTF-8.
        return json.dumps(content, separators=(",", ":")).encode()


class Jpeg(Response):
    media_type = "image/jpeg"


def refusal(status: int, message: str, **more: str) -> Json:
    return Json({"error": message, **more}, status)


def document(text: str, media_type: str) -> Response:
    """Something that carries its own style, and may run no script."""
    return Response(text.encode(errors="replace"), media_type=media_type, headers=DOCUMENT_POLICY)


def download(path: Path, name: str, left_out: int = 0) -> FileResponse:
    """A file to save under `name`, of which only what every file system takes is kept."""
    stem = re.sub(r"[^\w.]+", "-", name).strip("-.")[:80] or "roadsift"
    return FileResponse(path, filename=stem + path.suffix, headers={"Left-Out": str(left_out)})
