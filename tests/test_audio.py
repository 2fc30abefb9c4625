"""Audio in every form, written here with libsndfile, FFmpeg or byte by byte."""

import io
import os
import re
import struct
import subprocess
import sys

import av
import numpy as np
import pytest
import soundfile

from jaxpool.data import audio
from jaxpool.data.audio import audio_seconds, read_audio, resample, stream_audio
from jaxpool.data.clips import ArrayClip, FileClip
from jaxpool.errors import JaxpoolError

RATE, SECONDS = 16_000, 3


def chirp(rate=RATE):
    """It never repeats, so a shift in time or a wrong rate shows."""
    time = np.arange(SECONDS * rate) / rate
    return (0.4 * np.sin(2 * np.pi * (300 * time + 300 * time**2))).astype(np.float32)


def sndfile(format="WAV", subtype=None, rate=RATE, samples=None):
    buffer = io.BytesIO()
    soundfile.write(buffer, chirp(rate) if samples is None else samples, rate, subtype, format=format)
    return buffer.getvalue()


def ffmpeg(format, codec, rate=48_000, sound=True, video=False, **options):
    buffer = io.BytesIO()
    with av.open(buffer, "w", format=format, options=options) as container:
        container.metadata["title"] = "TITLE"
        tracks = []
        if video:
            picture = av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), np.uint8))
            tracks.append((container.add_stream("mpeg4", rate=1, width=16, height=16), picture))
        if sound:
            frame = av.AudioFrame.from_ndarray(chirp(rate)[None], format="flt", layout="mono")
            frame.sample_rate, frame.pts = rate, 0
            tracks.append((container.add_stream(codec, rate=rate, layout="mono", bit_rate=96_000), frame))
        for stream, frame in tracks:
            container.mux([*stream.encode(frame), *stream.encode(None)])
    return buffer.getvalue()


def wav_with_sizes(riff, data):
    content = sndfile()
    return content[:4] + struct.pack("<I", riff) + content[8:40] + struct.pack("<I", data) + content[44:]


def flac_without_length():
    content = sndfile("FLAC")
    return content[:22] + bytes(4) + content[26:]


def much_tagged_wav():
    buffer = io.BytesIO()
    with soundfile.SoundFile(buffer, "w", RATE, 1, format="WAV") as file:
        file.title = file.artist = file.comment = 900 * "x"
        file.write(chirp())
    return buffer.getvalue()


def first_half(content):
    return content[: len(content) // 2]


SAME = {
    **{
        f"{subtype}.wav": lambda subtype=subtype: sndfile("WAV", subtype)
        for subtype in (
            "PCM_U8",
            "PCM_16",
            "PCM_24",
            "PCM_32",
            "FLOAT",
            "DOUBLE",
            "ULAW",
            "ALAW",
            "IMA_ADPCM",
        )
    },
    **{
        f"sound.{format}": lambda format=format: sndfile(format)
        for format in ("WAVEX", "RF64", "W64", "AIFF", "CAF", "AU", "NIST", "FLAC", "OGG")
    },
    "8000.wav": lambda: sndfile(rate=8000),
    "96000.flac": lambda: sndfile("FLAC", "PCM_24", 96_000),
    "six channels.wav": lambda: sndfile(samples=np.tile(chirp()[:, None], 6)),
    "left silent.wav": lambda: sndfile(samples=chirp()[:, None] * [0, 2]),
    "anti-phase.wav": lambda: sndfile("WAV", "FLOAT", samples=chirp()[:, None] * [1, -1]),
    "tagged.wav": much_tagged_wav,
    "piped.wav": lambda: wav_with_sizes(0xFFFFFFFF, 0xFFFFFFFF),
    "never closed.wav": lambda: wav_with_sizes(36, 0),
    "streamed.flac": flac_without_length,
    "chained.ogg": lambda: b"".join(sndfile("OGG", samples=half) for half in np.split(chirp(), 2)),
    "no_extension": sndfile,
    "公鸡 à l'aube.raw": sndfile,
    "sound.opus": lambda: sndfile("OGG", "OPUS"),
    "sound.mp3": lambda: ffmpeg("mp3", "libmp3lame"),
    "no header.mp3": lambda: ffmpeg("mp3", "libmp3lame", write_xing="0"),
    "mp3 named %d.wav": lambda: ffmpeg("mp3", "libmp3lame"),
    "phone.m4a": lambda: ffmpeg("ipod", "aac"),
    "latin-1 tags.m4a": lambda: ffmpeg("ipod", "aac").replace(b"TITLE", b"\xe9t\xe9 \xff"),
    "lossless.m4a": lambda: ffmpeg("ipod", "alac"),
    "sound.aac": lambda: ffmpeg("adts", "aac"),
    "sound.wma": lambda: ffmpeg("asf", "wmav2"),
    "browser.webm": lambda: ffmpeg("webm", "libopus", live="1"),
    "video.mp4": lambda: ffmpeg("mp4", "aac", video=True),
}

BROKEN = {
    "zero.wav": (lambda: b"", "empty"),
    "header.wav": (lambda: sndfile(samples=np.zeros(0)), "no samples"),
    "text.wav": (lambda: b"Recorded at dawn.\n", "text, not audio"),
    "page.mp3": (lambda: b"<!DOCTYPE html><html>404</html>", "HTML"),
    "pointer.wav": (lambda: b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"),
    "._stub.wav": (lambda: b"\x00\x05\x16\x07" + bytes(4092), "AppleDouble"),
    "nan.wav": (lambda: sndfile("WAV", "FLOAT", samples=np.array([0, np.nan, 0])), "NaN"),
    "mute.mp4": (lambda: ffmpeg("mp4", None, sound=False, video=True), "no sound track"),
    "zeros.wav": (lambda: bytes(5000), "not in a known audio format"),
    "half.wav": (lambda: first_half(sndfile()), "cut short"),
    "tagged half.wav": (lambda: first_half(much_tagged_wav()), "cut short"),
    "half.aiff": (lambda: first_half(sndfile("AIFF")), "cut short"),
    "half.flac": (lambda: first_half(sndfile("FLAC")), "cut short"),
    "half.m4a": (lambda: first_half(ffmpeg("ipod", "aac")), "cut short"),
}


def saved(folder, name, content):
    (folder / name).write_bytes(content)
    return folder / name


def pitch(samples, rate):
    return np.abs(np.fft.rfft(samples * np.hanning(len(samples)), rate)).argmax()


@pytest.mark.parametrize("name", SAME)
def test_every_form_is_the_same_sound_whole_in_part_and_streamed(name, tmp_path):
    path = saved(tmp_path, name, SAME[name]())
    samples, rate = read_audio(path)
    assert samples.dtype == np.float32
    assert len(samples) / rate == pytest.approx(SECONDS, abs=0.07)
    assert audio_seconds(path) == pytest.approx(SECONDS, abs=0.1)
    assert samples.std() == pytest.approx(chirp().std(), rel=0.2)
    for start in (0.2, 2.6):
        part = read_audio(path, start=start, end=start + 0.1).values
        assert len(part) == round(0.1 * rate)
        in_whole = pitch(samples[round(start * rate) :][: len(part)], rate)
        assert in_whole == pytest.approx(300 + 600 * (start + 0.05), abs=30)
        assert pitch(part, rate) == pytest.approx(in_whole, abs=3)
    pieces = [piece.values for piece in stream_audio(path, seconds=0.7)]
    assert {len(piece) for piece in pieces[:-1]} == {round(0.7 * rate)}
    np.testing.assert_array_equal(np.concatenate(pieces), samples)


def test_a_part_of_a_vorbis_file_is_not_shifted(tmp_path):
    path = saved(tmp_path, "a.ogg", sndfile("OGG", samples=np.tile(chirp(), 7)))
    whole = read_audio(path).values
    for first in [*range(0, len(whole), 50_000), *range(len(whole) - 40_000, len(whole) - 800, 1600)]:
        part = read_audio(path, start=first / RATE, end=(first + 800) / RATE).values
        np.testing.assert_allclose(part, whole[first : first + 800], atol=1e-5)


def test_amr_is_not_mistaken_for_text(tmp_path):
    frame = b"\x3c" + b"U" * 31  # 20 ms at 12.2 kbit/s.
    samples, rate = read_audio(saved(tmp_path, "call.amr", b"#!AMR\n" + 50 * frame))
    assert len(samples) == rate == 8000


@pytest.mark.parametrize("name", ["sound.mp3", "sound.aac", "sound.opus", "browser.webm"])
def test_a_stream_that_was_cut_off_is_read_as_far_as_it_goes(name, tmp_path):
    content = SAME[name]()
    samples, rate = read_audio(saved(tmp_path, name, content[:-500]))
    assert 1 < len(samples) / rate < SECONDS + 0.01


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_file_is_named_with_its_cause(name, tmp_path):
    content, cause = BROKEN[name]
    path = saved(tmp_path, name, content())
    for read in (read_audio, lambda path: list(stream_audio(path, seconds=1))):
        with pytest.raises(JaxpoolError, match=f"^{re.escape(str(path))}: .*{cause}"):
            read(path)


def test_what_is_no_file_is_refused_without_waiting(tmp_path):
    os.mkfifo(tmp_path / "pipe.wav")
    for name, cause in {
        "absent.wav": "no such file",
        ".": "a folder",
        "pipe.wav": "not a regular file",
    }.items():
        for method in (FileClip.read, FileClip.digest, FileClip.rate):
            with pytest.raises(JaxpoolError, match=cause):
                method(FileClip(tmp_path / name))


def test_a_playlist_does_not_open_other_files(tmp_path):
    saved(tmp_path, "other.wav", sndfile())
    path = saved(tmp_path, "list.mp3", b"ffconcat version 1.0\n#\x01\nfile other.wav\n")
    with pytest.raises(JaxpoolError, match="not in a known audio format"):
        read_audio(path)


@pytest.mark.parametrize("samples", [np.zeros(80), [0.25], 20 * chirp(), 1e-5 * chirp()])
def test_awkward_samples_come_back_exactly(samples, tmp_path):
    path = saved(tmp_path, "a.wav", sndfile("WAV", "FLOAT", samples=samples))
    np.testing.assert_array_equal(read_audio(path).values, np.float32(samples))


def test_a_part_may_overrun_the_end_but_not_lie_beyond_it(tmp_path):
    path = saved(tmp_path, "a.wav", sndfile("WAV", "FLOAT"))
    np.testing.assert_array_equal(read_audio(path, start=2, end=3.2).values, chirp()[2 * RATE :])
    with pytest.raises(JaxpoolError, match=r"a.wav \[500-1500 s\]: the recording ends at 3 s"):
        read_audio(path, start=500, end=1500)


def test_too_long_a_clip_is_refused_but_can_be_cut_or_streamed(tmp_path, monkeypatch):
    monkeypatch.setattr(audio, "MAX_SECONDS", 2)
    path = saved(tmp_path, "a.wav", sndfile())
    with pytest.raises(JaxpoolError, match="limit for one clip; use `jaxpool detect`"):
        read_audio(path)
    assert len(read_audio(path, start=1.5).values) == 1.5 * RATE
    assert len(list(stream_audio(path, seconds=1))) == SECONDS


def test_resampling_keeps_the_sound_and_at_least_one_sample():
    np.testing.assert_allclose(resample(chirp(44_100), 44_100, RATE)[200:-200], chirp()[200:-200], atol=1e-3)
    assert resample(np.float32([0.5]), 96_000, RATE).tolist() == [0.5]


def test_a_digest_follows_the_content_and_the_part(tmp_path):
    first, copy = (saved(tmp_path, name, sndfile()) for name in ("a.wav", "b.wav"))
    assert FileClip(first).digest() == FileClip(copy).digest()
    digests = {FileClip(first, *span).digest() for span in [(None, None), (0, 1), (0, 2)]}
    first.write_bytes(sndfile(rate=8000))
    assert len(digests | {FileClip(first).digest(), FileClip(first, 0, 1).digest()}) == 5


@pytest.mark.parametrize(
    "values",
    [
        chirp().tolist(),
        np.stack([chirp(), chirp()]),
        np.stack([chirp(), -chirp()], axis=1),
        (chirp() * 2**15).astype(np.int16),
        (chirp() * 2**31).astype(np.int32),
        (chirp() * 128 + 128.5).astype(np.uint8),
    ],
)
def test_arrays_of_any_type_and_layout(values):
    np.testing.assert_allclose(ArrayClip(values, RATE).read().values, chirp(), atol=0.005)


@pytest.mark.parametrize(
    ("values", "rate", "cause"),
    [
        ([], RATE, "empty"),
        ([0, np.inf], RATE, "infinite"),
        (["a"], RATE, "not real numbers"),
        ([0.0], 0, "whole number of Hz"),
        ([0.0], None, "audio needs its sample rate"),
        (np.zeros((100, 100)), RATE, "features take no sample rate"),
    ],
)
def test_bad_arrays_are_named(values, rate, cause):
    with pytest.raises(JaxpoolError, match=f"^mine: .*{cause}"):
        ArrayClip(values, rate, "mine").read()


def test_sequences_load_from_npy_but_pickles_and_false_sizes_do_not(tmp_path):
    path, values = tmp_path / "a.npy", np.arange(600).reshape(200, 3)
    np.save(path, np.asfortranarray(values))
    features, rate = FileClip(path).read()
    assert (features.dtype, rate) == (np.float32, None)
    np.testing.assert_array_equal(features, values)
    path.write_bytes(first_half(path.read_bytes()))
    np.save(tmp_path / "b.npy", np.array([{}], object))
    for name in ("a.npy", "b.npy"):
        with pytest.raises(JaxpoolError, match=f"{name}: it is cut short, or holds Python objects"):
            FileClip(tmp_path / name).read()


def test_the_readers_import_nothing_slow():
    code = "import sys, jaxpool.data.load, jaxpool.data.synthetic; print(*{'jax', 'av'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b""
