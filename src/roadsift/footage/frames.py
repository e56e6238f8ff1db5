"""A decoded frame, converted to upright pixels only when asked."""

import threading
from functools import lru_cache

import av
import cv2
import numpy as np
from av.video.reformatter import ColorRange, VideoReformatter

# The first plane of these is the picture in grey, a byte a pixel.
_LUMA_FIRST = {"yuv420p", "yuvj420p", "yuv422p", "yuvj422p", "yuv444p", "yuvj444p", "yuv411p", "nv12", "gray"}
_FULL_RANGE = np.clip(np.round((np.arange(256) - 16) * 255 / 219), 0, 255).astype(np.uint8)
# Values of FFmpeg's AVColorSpace. Cameras write others by mistake, and swscale refuses those.
_UNSPECIFIED = 2
_CONVERTIBLE = {1, _UNSPECIFIED, 4, 5, 6, 7, 9}


class Canvas:
    """The upright, square-pixel picture that all the frames of one video are drawn on."""

    def __init__(self, first: av.VideoFrame, pixel_aspect: float) -> None:
        matrix = first.side_data.get("DISPLAYMATRIX")
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist() if matrix else (1, 0, 0, 0, 1)
        self._sideways = abs(b) > abs(a)
        across, down = (c, b) if self._sideways else (a, d)
        self._steps = (-1 if down < 0 else 1, -1 if across < 0 else 1)
        self.width, self.height = self.turned(max(1, round(first.width * pixel_aspect)), first.height)
        # A swscale context is costly to set up and is not thread-safe; converting also retags the source.
        self._reformatter = lru_cache(maxsize=8)(lambda size: VideoReformatter())
        self._lock = threading.Lock()

    def turned(self, width: int, height: int) -> tuple[int, int]:
        """A stored size as an upright one, or the other way round."""
        return (height, width) if self._sideways else (width, height)

    def upright(self, stored: np.ndarray) -> np.ndarray:
        """A view of stored pixels, rotated and flipped as the file asks."""
        return (stored.swapaxes(0, 1) if self._sideways else stored)[:: self._steps[0], :: self._steps[1]]

    def to_rgb(self, frame: av.VideoFrame, size: tuple[int, int]) -> np.ndarray:
        """Stored pixels as RGB, scaled to `size` (width, height)."""
        with self._lock:
            if frame.colorspace not in _CONVERTIBLE and not frame.format.is_rgb:
                frame.colorspace = _UNSPECIFIED
            converted = self._reformatter(size).reformat(frame, *size, "rgb24", interpolation="AREA", threads=1)
        pixels = converted.to_ndarray()
        return pixels.copy() if converted is frame else pixels


class Frame:
    """One frame at `time` seconds into its video. It may be kept, and used from any thread."""

    __slots__ = ("_canvas", "_decoded", "time")

    def __init__(self, decoded: av.VideoFrame, time: float, canvas: Canvas) -> None:
        self.time = time
        self._decoded = decoded
        self._canvas = canvas

    def grey(self, width: int, height: int) -> np.ndarray:
        """Area-averaged brightness from 0 to 255: uint8 (height, width)."""
        decoded, size = self._decoded, self._canvas.turned(width, height)
        name = decoded.format.name
        if name not in _LUMA_FIRST or decoded.planes[0].line_size < 0:
            return cv2.cvtColor(self.rgb(width, height), cv2.COLOR_RGB2GRAY)
        grey = shrunk(_luma(decoded), *size)
        if name != "gray" and decoded.color_range != ColorRange.JPEG:
            grey = cv2.LUT(grey, _FULL_RANGE)
        return np.ascontiguousarray(self._canvas.upright(grey))

    def rgb(self, width: int | None = None, height: int | None = None) -> np.ndarray:
        """The picture, at the video's size unless another is given: uint8 (height, width, 3)."""
        canvas = self._canvas
        size = canvas.turned(width or canvas.width, height or canvas.height)
        return np.ascontiguousarray(canvas.upright(canvas.to_rgb(self._decoded, size)))


def _luma(frame: av.VideoFrame) -> np.ndarray:
    plane = frame.planes[0]
    rows = np.frombuffer(plane, np.uint8)  # type: ignore[call-overload]
    return rows.reshape(plane.height, plane.line_size)[:, : plane.width]


def shrunk(grey: np.ndarray, width: int, height: int) -> np.ndarray:
    # OpenCV vectorises area averaging only for exact halving: two halvings beat one quartering sixfold.
    while (rows := len(grey)) > 2 * height and (columns := grey.shape[1]) > 2 * width:
        if rows % 2 or columns % 2:
            break
        grey = cv2.resize(grey, (columns // 2, rows // 2), interpolation=cv2.INTER_AREA)
    return cv2.resize(grey, (width, height), interpolation=cv2.INTER_AREA)
