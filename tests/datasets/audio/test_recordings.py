import io
import struct
import tarfile
import zipfile

import numpy as np
import pytest
import soundfile

from rnnframe.datasets import open_dataset
from rnnframe.datasets.audio.recordings import Segment
from rnnframe.datasets.io.archives import Archive
from rnnframe.errors import DataError

RAW = {"features": "raw", "peak_normalization": False}
STEREO = np.random.default_rng(0).integers(-3000, 3000, (32000, 2)) / 32768


def encoded(signal, kind="WAV", subtype=None):
    soundfile.write(file := io.BytesIO(), signal, 8000, subtype, format=kind)
    return file.getvalue()


@pytest.fixture
def listed(write):
    write("talk.wav", encoded(STEREO[:, 0]))
    spec = {"class": "AudioTableDataset", "audio": RAW}
    return lambda content, **options: open_dataset({**spec, "file": write("list.csv", content), **options})


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("audio,start,end,text\ntalk.wav,0.5,1.5,a\ntalk.wav,3,4.01,b\n", {}),
        ("Text;File;End time (s);Start time (s)\na;talk.wav;1,5;0,5\nb;talk.wav;-1;3\n", {}),
        ("wav,start_ms,end_ms,text\ntalk.wav,500,1500,a\ntalk.wav,3000,4000,b\n", {}),
        ("path\toffset\tduration\ttext\ntalk.wav\t0:00.5\t1\ta\ntalk.wav\t00:00:03\t1\tb\n", {}),
        ("talk.wav,0.5,1.5,a\ntalk.wav,3,4,b\n", {"columns": [1, 4], "time_columns": [2, 3]}),
    ],
)
def test_a_row_with_times_has_only_its_segments_samples(listed, content, options):
    dataset = listed(content, **options)
    np.testing.assert_array_equal(dataset.sequence(0)["data"][:, 0], STEREO[4000:12000, 0])
    np.testing.assert_array_equal(dataset.sequence(1)["data"][:, 0], STEREO[24000:, 0])
    assert dataset.lengths("data").tolist() == [8000, 8000]
    assert (dataset.tag(0), dataset.text(1, "classes")) == ("talk.wav/0.500-1.500", "b")


@pytest.mark.parametrize(
    ("times", "message"),
    [("3,5", "lies outside"), ("2,1", "must end after it starts"), ("x,1", "found 'x'"), (",1", "found ''")],
)
def test_bad_times_name_their_line(listed, times, message):
    with pytest.raises(DataError, match=f"list.csv, line 2: .*{message}"):
        listed(f"audio,start,end,text\ntalk.wav,{times},a\n")


def test_times_under_unknown_names_are_not_ignored_in_silence(listed, caplog):
    assert listed("audio,duration,text\ntalk.wav,4,a\n").lengths("data").tolist() == [32000]
    assert not caplog.text
    listed("audio,von,bis,text\ntalk.wav,0,1,a\ntalk.wav,1,2,b\n")
    assert "line 3: the audio is that of the row above" in caplog.text


@pytest.mark.parametrize(("kind", "subtype"), [("FLAC", None), ("OGG", None), ("WAV", "GSM610")])
def test_a_segment_is_a_slice_of_the_decoded_recording(tmp_path, write, kind, subtype):
    write("a", encoded(STEREO[:, 0], kind, subtype))
    whole, part = (Segment(Archive(tmp_path), "a", *times).samples()[0] for times in ((), (2.5, 3)))
    np.testing.assert_allclose(part, whole[20000:24000], atol=1e-6)


@pytest.mark.parametrize("kind", ["WAV", "RF64", "W64", "AIFF", "AU", "NIST", "FLAC", "OGG", "MP3"])
@pytest.mark.parametrize("share", [0.5, 0.97])
def test_a_truncated_recording_is_refused(tmp_path, write, kind, share):
    content = encoded(STEREO, kind)
    write("whole", content)
    write("cut", content[: int(share * len(content))])
    assert len(Segment(Archive(tmp_path), "whole").samples()[0]) == 32000
    with pytest.raises(DataError, match=r"cut is (cut short|damaged)"):
        Segment(Archive(tmp_path), "cut").samples()


@pytest.mark.parametrize(("size", "samples"), [(0xFFFFFFFF - 36, 32000), (0x7FFFF000, 32000), (1000, 500)])
def test_a_wav_header_that_was_never_completed(tmp_path, write, caplog, size, samples):
    content = encoded(STEREO[:, 0])
    write("a", content[:4] + struct.pack("<I", size + 36) + content[8:40] + struct.pack("<I", size) + content[44:])
    assert len(Segment(Archive(tmp_path), "a").samples()[0]) == samples
    assert ("longer than its header says" in caplog.text) == (samples < 32000)


@pytest.mark.parametrize("name", ["folder", "a.zip", "a.tar", "a.tar.gz", "a.tar.xz"])
def test_folders_and_archives_give_the_same_segments(tmp_path, write, monkeypatch, name):
    monkeypatch.setattr("rnnframe.datasets.io.archives.LARGEST_CHECKED_MEMBER", 0)
    real = write("elsewhere/é.wav", encoded(STEREO))
    junk = write("folder/__MACOSX/x/é.wav", "junk")
    (tmp_path / "folder/x").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere/loop").symlink_to(tmp_path / "folder")
    if name != "folder":
        mode = "w" + name.partition(".tar")[2].replace(".", ":")
        with (zipfile.ZipFile if name == "a.zip" else tarfile.open)(tmp_path / name, mode) as packed:
            add = packed.write if name == "a.zip" else packed.add
            add(real, "./x/é.wav")
            add(junk, "__MACOSX/x/é.wav")
        content = (tmp_path / name).read_bytes()
        with pytest.raises(DataError, match=f"cut-{name}"):
            Archive(tmp_path / write(f"cut-{name}", content[: len(content) // 2]))
    archive = Archive(tmp_path / name)
    assert archive.names() == ["x/é.wav"]
    np.testing.assert_array_equal(Segment(archive, "x/é.wav", 1, 2, channel=1).samples()[0], STEREO[8000:16000, 1])


def test_an_mp3_is_read_in_blocks_without_messages_of_its_decoder(tmp_path, capfd):
    bursts = np.random.default_rng(0).normal(0, 0.1, 44100) * np.sin(np.arange(44100) / 900) ** 4
    soundfile.write(tmp_path / "talk.mp3", bursts, 22050)
    segment = Segment(Archive(tmp_path), "talk.mp3")
    np.testing.assert_allclose(np.concatenate(list(segment.blocks(4000))), segment.samples()[0], atol=1e-6)
    assert not capfd.readouterr().err
