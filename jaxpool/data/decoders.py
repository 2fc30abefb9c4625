"""The two decoders, and the rule that chooses between them by a file's content.

libsndfile is the quicker and takes what it reads whole. FFmpeg takes the rest: phone and video formats,
and those that libsndfile shortens without a word (MP3, chained Ogg, WAV or FLAC with no stated length).
Errors give the cause alone; callers add the name.
"""

import contextlib
import functools
import mmap
import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

import numpy as np
import soundfile

from jaxpool.errors import JaxpoolError, require

HEAD_BYTES = 512
_BLOCK_VALUES = 1 << 19
_SNDFILE_MAGIC = (b"RIFF", b"RIFX", b"RF64", b"riff", b"FORM", b"caff", b".snd", b"NIST", b"fLaC", b"OggS")
_MP3_IN_WAV = re.compile(rb"fmt .\0\0\0\x55\0", re.DOTALL)
# libsndfile reads a truncated file without complaint, and mentions the missing bytes only in its log.
_MISSING_BYTES = re.compile(r"(?:data|SSND|Data Size|riff|Riff size) *: (\d+) \(should be (\d+)\)")
# Many tags fill the log before that line, and leave only the size of the whole, which is less reliable.
_LOG_SIZE = 2047
_MISSING_OF_WHOLE = re.compile(r"(?:RIFF|FORM) *: (\d+) \(should be (\d+)\)")
# A seek into the last page of a Vorbis stream lands late. No page holds more frames than this.
_VORBIS_PAGE = 1 << 18
# Programs that write to a pipe cannot know the size, and give about 2**31 or 2**32.
_UNKNOWN_SIZE = 0x7F000000
CUT_SHORT = "the file is cut short (truncated) or damaged; copy it again, or save it anew in an audio editor"


class Decoder(Protocol):
    """An open recording. `frames` is the length that its header gives: 0 if none, and perhaps a guess."""

    rate: int
    frames: int

    def blocks(self, start: int, stop: int | None) -> Iterator[np.ndarray]:
        """Float32 `[time, channels]` blocks from frame `start` up to `stop` or the end."""

    def count_frames(self) -> int:
        """The true length, to within a codec's padding."""

    def close(self) -> None: ...


def open_decoder(path: Path) -> Decoder:
    head = read_head(path)
    if _suits_sndfile(path, head):
        with contextlib.suppress(soundfile.LibsndfileError):  # FFmpeg knows more codecs in these containers.
            decoder = _Sndfile(path)
            if 0 < decoder.frames < 1 << 62:
                return decoder
            decoder.close()
    require(not (impostor := _impostor(head)), impostor)
    from jaxpool.data.ffmpeg import FFmpeg  # Importing PyAV takes as long as reading hundreds of clips.

    return FFmpeg(path)


def read_head(path: Path) -> bytes:
    """The first bytes of a regular file that is not empty."""
    mode = os.stat(path).st_mode
    require(stat.S_ISREG(mode), "it is a folder" if stat.S_ISDIR(mode) else "it is not a regular file")
    with open(path, "rb", buffering=0) as file:
        head = file.read(HEAD_BYTES)
    require(head, "the file is empty (0 bytes)")
    return head


def is_text(head: bytes) -> bool:
    return not head.startswith(b"#!AMR") and not re.search(rb"[\x00-\x08\x0e-\x1a]", head)


def file_version(path: Path) -> tuple[int, ...]:
    """Changes whenever the file does."""
    status = os.stat(path)
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _suits_sndfile(path: Path, head: bytes) -> bool:
    if head.startswith(b"OggS"):
        return not _has_second_stream(path, file_version(path))
    # soundfile takes any file named .raw to have no header.
    return head.startswith(_SNDFILE_MAGIC) and not _MP3_IN_WAV.search(head) and path.suffix.lower() != ".raw"


@functools.lru_cache(maxsize=256)
def _has_second_stream(path: Path, version: tuple[int, ...]) -> bool:
    """Whether a later Ogg page begins a stream. Windows of the file are mapped in turn to bound memory."""
    first_page, window, size = b"OggS\x00\x02", 1 << 24, os.path.getsize(path)
    with open(path, "rb") as file:
        for offset in range(0, size, window):
            length = min(window + len(first_page), size - offset)
            with mmap.mmap(file.fileno(), length, offset=offset, access=mmap.ACCESS_READ) as view:
                if view.find(first_page, 1) > 0:
                    return True
    return False


def _impostor(head: bytes) -> str:
    """What the file is, if it is one of the things that turn up under a recording's name."""
    if head.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer, not the audio; run `git lfs pull`"
    if head.startswith(b"\x00\x05\x16\x07"):
        return "it is a macOS AppleDouble stub, not audio; use the file of the same name without `._`"
    if not is_text(head):
        return ""
    if re.search(rb"<(!doctype html|html)", head, re.IGNORECASE):
        return "it is an HTML page, not audio; download it again"
    return "it is text, not audio"


class _Sndfile:
    def __init__(self, path: Path) -> None:
        # Bytes, because soundfile cannot encode a name that is not valid UTF-8.
        self._file = soundfile.SoundFile(path if os.name == "nt" else os.fsencode(path))
        self.rate: int = self._file.samplerate
        self.frames: int = self._file.frames

    def blocks(self, start: int, stop: int | None) -> Iterator[np.ndarray]:
        file = self._file
        log = file.extra_info
        missing = _MISSING_BYTES.findall(log) + _MISSING_OF_WHOLE.findall(log) * (len(log) >= _LOG_SIZE)
        for promised, present in missing:
            # Some writers miscount by a header's length, which loses nothing.
            require(not 1.01 * int(present) + 64 < int(promised) < _UNKNOWN_SIZE, CUT_SHORT)
        stop = self.frames if stop is None else min(stop, self.frames)
        if start >= stop:
            return
        try:
            target = min(start, self.frames - _VORBIS_PAGE) if start and file.subtype == "VORBIS" else start
            position = file.seek(target) if target > 0 and file.seekable() else 0
            while position < stop:
                count = min(stop - position, _BLOCK_VALUES // file.channels)
                block = file.read(count, "float32", always_2d=True)
                # An Ogg stream's last page may claim a little more than it holds.
                require(len(block) or position > 0.99 * self.frames, CUT_SHORT)
                if position + len(block) > start and len(block):
                    yield block[max(start - position, 0) :]
                position += len(block) or count
        except soundfile.LibsndfileError as error:
            raise JaxpoolError(CUT_SHORT) from error

    def count_frames(self) -> int:
        return self.frames

    def close(self) -> None:
        self._file.close()
