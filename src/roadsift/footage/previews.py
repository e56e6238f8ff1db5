"""Re-encode a stretch of any video as small, upright H.264, which every browser plays."""

from contextlib import closing
from pathlib import Path

import av
import numpy as np
from av.video.reformatter import ColorRange, VideoReformatter

from roadsift.errors import UnreadableError
from roadsift.footage.excerpts import TICK, Excerpts, writing_video

_LONGEST_SIDE, _MOST_FPS = 854, 16
_OPTIONS = {"preset": "ultrafast", "crf": "25", "g": "30", "threads": "1"}
_BT709, _BT601 = 1, 6


def write_preview(video: Excerpts, start: float, end: float, out: Path) -> tuple[float, float]:
    """Returns the times in the source at which it starts and ends."""
    scale = min(1, _LONGEST_SIDE / max(video.width, video.height))
    width, height = (max(2, 2 * round(side * scale / 2)) for side in (video.width, video.height))
    shrinker, times = VideoReformatter(), list[float]()
    with writing_video(out) as output, closing(video.decoded(start, end)) as frames:
        stream = output.add_stream("libx264", _MOST_FPS, dict(_OPTIONS), width=width, height=height)
        stream.time_base = stream.codec_context.time_base = TICK
        for frame, time in frames:
            if time >= end:
                break
            if time < (times[-1] + 1 / _MOST_FPS if times else start - 1e-4):
                continue
            # Cameras state colour spaces by mistake that swscale refuses.
            frame.colorspace = _BT709 if frame.colorspace == _BT709 else _BT601
            if not times:
                stream.codec_context.colorspace = frame.colorspace
            size = video.canvas.turned(width, height)
            small = shrinker.reformat(frame, *size, "yuv420p", dst_color_range=ColorRange.MPEG, threads=1)
            upright = _upright(small, video)
            times.append(time)
            upright.pts, upright.time_base = round((time - times[0]) / TICK), TICK
            output.mux(stream.encode(upright))
        if not times:
            raise UnreadableError(f"{video.path} has no frame that can be decoded at {start:.1f} s.")
        output.mux(stream.encode())
    return times[0], times[-1] + 1 / _MOST_FPS


def _upright(frame: av.VideoFrame, video: Excerpts) -> av.VideoFrame:
    width, height, stored = frame.width, frame.height, frame.to_ndarray()
    planes = [stored[:height], *stored[height:].reshape(2, height // 2, width // 2)]
    turned = np.concatenate([video.canvas.upright(plane).ravel() for plane in planes])
    return av.VideoFrame.from_ndarray(turned.reshape(-1, video.canvas.turned(width, height)[0]), "yuv420p")
