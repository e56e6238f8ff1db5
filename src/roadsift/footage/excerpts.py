"""Read or copy a stretch of a video, without decoding what comes before its key frame."""

import heapq
import math
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from fractions import Fraction
from itertools import chain, dropwhile, islice, pairwise
from pathlib import Path

import av

from roadsift.errors import UnreadableError
from roadsift.footage import containers
from roadsift.footage.frames import Frame
from roadsift.footage.timeline import forward_times
from roadsift.footage.video import Video

TICK = Fraction(1, 90_000)
_RUN_UPS = (0.0, 2.0, 8.0, 32.0)
"""Some formats seek to the nearest packet and not to a key frame, so it is tried ever earlier."""
_HEAD = 8
_MOST_REORDERED = 17
_IN_MP4 = {"h264", "hevc", "mpeg4", "av1", "vp9"}
_IN_BROWSERS = {"Baseline", "Constrained Baseline", "Main", "High"}
_LARGEST_IN_BROWSERS = 4096 * 2304

Run = Iterator[tuple[av.Packet, float]]
"""Packets in the order of decoding, each with its time."""


class Excerpts(Video):
    """Times are those that a full read gives.

    Args:
        length: The seconds that a full read took it to last. If the file says the same, its clock is never reset.

    Attributes:
        suffix: Of a container that can hold a copy of its stream.
        plays_in_browsers: Whether a copy does.
    """

    def __init__(self, path: Path, fps: float | None = None, length: float = 0.0) -> None:
        super().__init__(path, fps)
        with containers.open_stream(self.path) as (container, stream), closing(self._decode(container, stream)) as all_:
            head, codec = list(islice(all_, _HEAD if stream.codec_context.has_b_frames else 1)), stream.codec_context
            self.codec, self._reorders = codec.codec.canonical_name, bool(codec.has_b_frames)
            self.suffix = ".mp4" if self.codec in _IN_MP4 else ".mkv"
            is_plain = self.codec == "h264" and codec.profile in _IN_BROWSERS and "420p" in head[0].format.name
        stamps = [frame.pts for frame in head if frame.pts is not None]
        in_order = bool(stamps) and all(earlier < later for earlier, later in pairwise(stamps))
        # Otherwise a packet tells only when it is decoded, and the decoder tells the order of showing.
        self._states_times = self.timed and self._format != "avi" and in_order
        self._origin = stamps[0] if self._states_times else self._first_stamp()
        self._steady = self.timed and (self._format in ("mov", "matroska") or abs(self._declared - length) < 1)
        self.canvas = self._canvas
        is_upright = "DISPLAYMATRIX" not in head[0].side_data and head[0].width == self.width
        is_plain &= is_upright and not head[0].interlaced_frame and self.width * self.height <= _LARGEST_IN_BROWSERS
        self.plays_in_browsers = is_plain and not self._hides_order

    @property
    def _hides_order(self) -> bool:
        return self._reorders and not self._states_times

    def frame_at(self, time: float) -> Frame:
        """The first frame from `time` on, or else the last."""
        found = None
        with closing(self.decoded(time, time)) as frames:
            for found in frames:
                if found[1] >= time - 0.5 / self.fps:
                    break
        if found is None:
            raise self._no_key_frame(time)
        return Frame(*found, self._canvas)

    def decoded(self, start: float, end: float) -> Generator[tuple[av.VideoFrame, float], None, None]:
        """From the key frame before `start` until a little after `end`. A frame's pts is the number of its packet."""
        with self._run(start, end) as (stream, run):
            times: list[float] = []
            frames = _frames(stream, run, times)
            if not self._hides_order:
                yield from ((frame, times[frame.pts or 0]) for frame in frames)
                return
            head = list(islice(frames, _MOST_REORDERED))
            # Frames that are shown before the key frame, though stored after it, cannot be decoded from here.
            lost = min((frame.pts for frame in head if frame.pts), default=1) - 1
            yield from ((frame, times[min(at, len(times) - 1)]) for at, frame in enumerate(chain(head, frames), lost))

    def copy(self, start: float, end: float, out: Path) -> tuple[float, float]:
        """Write the stream as it is, from the key frame before `start`. Returns when the copy starts and ends."""
        shown = {frame.pts: time for frame, time in self.decoded(start, end)} if self._hides_order else None
        with self._run(start, end) as (stream, run), writing_video(out) as output:
            copy = output.add_stream_from_template(stream, opaque=True)
            copy.time_base = TICK
            if shown is not None:
                run = ((packet, shown[number]) for number, (packet, _) in enumerate(run) if number in shown)
            key, first = next(run, (None, 0.0))
            if key is None:
                raise self._no_key_frame(start)
            step, depth = round(1 / self.fps / TICK), max(2, stream.codec_context.reorder_depth) * self._reorders
            waiting, decoded, last = [step * early for early in range(-depth, 0)], -math.inf, first
            for packet, time in chain([(key, first)], run):
                if time >= first:
                    ticks = round((time - first) / TICK)
                    decoded = max(heapq.heappushpop(waiting, ticks), decoded + 1)
                    packet.stream, packet.time_base, packet.duration = copy, TICK, step
                    packet.pts, packet.dts, last = max(ticks, int(decoded)), int(decoded), max(last, time)
                    output.mux(packet)
        return first, last + 1 / self.fps

    @contextmanager
    def _run(self, start: float, end: float) -> Iterator[tuple[av.VideoStream, Run]]:
        slack = _HEAD / self.fps * self._hides_order
        start, end = start - slack + 1e-4, end + slack
        for target in [*(start - run_up for run_up in _RUN_UPS if self._steady and start > run_up), None]:
            with containers.open_stream(self.path) as (container, stream):
                if target is not None:
                    with suppress(av.FFmpegError):
                        container.seek(self._origin + math.floor(target / self._tick), stream=stream)
                run = self._timed(dropwhile(lambda packet: not packet.is_keyframe, self._packets(container, stream)))
                group: list[tuple[av.Packet, float]] = []
                for packet, time in run:
                    if packet.is_keyframe and time <= start:
                        group.clear()
                    group.append((packet, time))
                    if time > start:
                        break
                if group and (target is None or group[0][1] <= start):
                    yield stream, _until(chain(group, run), end)
                    return
        raise self._no_key_frame(start)

    def _timed(self, packets: Iterable[av.Packet]) -> Run:
        step, time = 1 / self.fps, 0.0
        if self._steady:
            for packet in packets:
                stamp = packet.pts if self._states_times else packet.dts
                time = time + step if stamp is None else round((stamp - self._origin) * self._tick, 6)
                yield packet, time
            return
        stamped = ((one, one.dts * self._tick if self.timed and one.dts is not None else None) for one in packets)
        for packet, time in forward_times(stamped, step, self._origin * self._tick):
            is_stated = self._states_times and packet.pts is not None and packet.dts is not None
            yield packet, time + ((packet.pts or 0) - (packet.dts or 0)) * self._tick * is_stated

    def _first_stamp(self) -> int:
        with containers.open_stream(self.path) as (container, stream):
            return next((packet.dts or 0 for packet in self._packets(container, stream) if packet.is_keyframe), 0)

    def _no_key_frame(self, time: float) -> UnreadableError:
        return UnreadableError(f"{self.path} has no key frame from which to play {time:.1f} s.")


@contextmanager
def writing_video(out: Path) -> Iterator[av.container.OutputContainer]:
    """An MP4 gets its index at the front, so that it starts to play before it has all arrived."""
    options = {} if out.suffix.lower() == ".mkv" else {"movflags": "+faststart"}
    try:
        with av.open(f"file:{out.absolute()}", "w", container_options=options) as output:
            yield output
    except (av.FFmpegError, ValueError) as error:
        raise UnreadableError(f"The clip cannot be written as {out.suffix}: {error}") from error


def _until(run: Iterable[tuple[av.Packet, float]], end: float) -> Run:
    """Stops only where every frame that is shown earlier has come."""
    latest = -math.inf
    for packet, time in run:
        if time > latest >= end:
            return
        latest = max(latest, time)
        yield packet, time


def _frames(stream: av.VideoStream, run: Run, times: list[float]) -> Iterator[av.VideoFrame]:
    """Adds the time of each packet to `times`, and gives its frame that place as its pts."""
    decoder = stream.codec_context
    decoder.options, decoder.thread_type = dict(containers.DECODER_OPTIONS), "AUTO"
    for packet, time in run:
        packet.pts, packet.dts = len(times), None
        times.append(time)
        with suppress(av.FFmpegError):
            yield from decoder.decode(packet)
    with suppress(av.FFmpegError):
        yield from decoder.decode(None)
