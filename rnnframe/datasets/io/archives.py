"""Reads the files of a folder, a zip file or a tar file by their names."""

from __future__ import annotations

import contextlib
import functools
import io
import logging
import lzma
import os
import posixpath
import shutil
import struct
import tarfile
import tempfile
import unicodedata
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from rnnframe.datasets.io.columns import ByteFile
from rnnframe.datasets.io.files import decode_lines, existing, opened
from rnnframe.errors import DataError

TAR_SUFFIXES = (".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
ARCHIVE_SUFFIXES = (".zip", *TAR_SUFFIXES)
LARGEST_CHECKED_MEMBER = 1 << 20
"""A larger member that is not compressed is read in place, without its checksum, so that a reader can seek in it."""

_ENCRYPTED, _UTF8_NAME = 0x1, 0x800
_ZIP_MEMBER_HEADER = struct.Struct("<26xHH")

ReadAt = Callable[[int, int], bytes]
"""Gives the bytes at a position of a file, up to a number."""

log = logging.getLogger(__name__)


class Archive:
    """A folder, or a zip or tar file that stands for one. It is not kept open, so a corpus may have thousands."""

    def __init__(self, path: Path) -> None:
        self.path = existing(path)
        self.is_folder = self.path.is_dir()
        self._members: dict[str, zipfile.ZipInfo | tarfile.TarInfo] = {}
        self._read: ReadAt = functools.partial(_read_at, self.path.absolute())
        if self.is_folder:
            return
        with self._unpacking(self.path):
            if self.path.name.lower().endswith(TAR_SUFFIXES):
                self._list_tar()
            else:
                self._zip = zipfile.ZipFile(FileRange(self._read, 0, self.path.stat().st_size))
                self._members = {_normal(_zip_name(each)): each for each in self._zip.infolist() if not each.is_dir()}

    def names(self) -> list[str]:
        """The sorted names of the files at any depth, without hidden ones such as `.DS_Store`."""
        names = _walk(self.path) if self.is_folder else self._members
        return sorted(name for name in names if not any(map(_is_hidden, name.split("/"))))

    def __contains__(self, name: str) -> bool:
        return os.path.isfile(os.path.join(self.path, name)) if self.is_folder else _normal(name) in self._members

    def place(self, name: str) -> str:
        return str(self.path / name)

    @contextlib.contextmanager
    def open(self, name: str) -> Iterator[IO[bytes]]:
        """A member, to be read from its start."""
        member = None if self.is_folder else self._member(name)
        with self._unpacking(self.path / name):
            if isinstance(member, zipfile.ZipInfo):
                source: Any = self._zip.open(member)
            else:
                source = self.seekable(name) if member else opened(self.path / name)
            with source as file:
                yield file

    def seekable(self, name: str) -> IO[bytes]:
        """A member in which seeking is cheap. The caller closes it."""
        if self.is_folder:
            return open(existing(self.path / name), "rb")
        member = self._member(name)
        if isinstance(member, tarfile.TarInfo):
            return io.BufferedReader(FileRange(self._read, member.offset_data, member.size))
        with self.open(name) as file:
            is_plain = member.compress_type == zipfile.ZIP_STORED and not member.flag_bits & _ENCRYPTED
            if not is_plain or member.file_size <= LARGEST_CHECKED_MEMBER:
                return io.BytesIO(file.read())
            header = self._read(member.header_offset, _ZIP_MEMBER_HEADER.size)
        start = member.header_offset + len(header) + sum(_ZIP_MEMBER_HEADER.unpack(header))
        return io.BufferedReader(FileRange(self._read, start, member.file_size))

    def lines(self, name: str) -> Iterator[str]:
        with self.open(name) as file:
            yield from decode_lines(file, self.place(name))

    def _member(self, name: str) -> zipfile.ZipInfo | tarfile.TarInfo:
        if name not in self:
            raise DataError(f"{self.path} has no file {name!r}")
        return self._members[_normal(name)]

    def _list_tar(self) -> None:
        size = self.path.stat().st_size if self.path.suffix.lower() == ".tar" else self._decompress()
        with tarfile.open(fileobj=io.BufferedReader(FileRange(self._read, 0, size)), mode="r:") as tar:
            members = {_normal(member.name): member for member in tar if not member.isdir()}
            # The library takes the end of the file for the end of the archive, which is really a block of zeros.
            if self._read(tar.offset, tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise DataError(f"{self.path} is cut short or damaged; copy it again")
        for name, member in members.items():
            if member.islnk() or member.issym():
                folder = posixpath.dirname(name) if member.issym() else ""
                member = members.get(_normal(posixpath.join(folder, member.linkname)), member)
            if not member.isfile() or member.issparse():
                raise DataError(f"{self.place(name)} is neither a plain file nor a link to one; unpack the archive")
            self._members[name] = member

    def _decompress(self) -> int:
        """A compressed tar file can only be read from its start, so make a plain copy. Gives the copy's size."""
        log.info("decompressing %s into %s; an unpacked corpus opens faster", self.path, tempfile.gettempdir())
        copy = ByteFile(tempfile.TemporaryFile())  # noqa: SIM115 (ByteFile closes it)
        with opened(self.path) as packed:
            shutil.copyfileobj(packed, copy.file)
            copy.file.flush()
        self._read = lambda start, size: copy.pieces([start], [size])
        return copy.file.tell()

    @staticmethod
    @contextlib.contextmanager
    def _unpacking(path: Path) -> Iterator[None]:
        try:
            yield
        except (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, OSError, EOFError, RuntimeError) as e:
            raise DataError(f"cannot unpack {path}: {e}") from None


class FileRange(io.RawIOBase):
    """Some bytes of a file, as a file of their own."""

    def __init__(self, read: ReadAt, start: int, size: int) -> None:
        self._read, self._start, self._size, self._position = read, start, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(offset + (0, self._position, self._size)[whence], 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = self._read(self._start + self._position, min(len(buffer), max(self._size - self._position, 0)))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


def _read_at(path: Path, start: int, size: int) -> bytes:
    with open(path, "rb") as file:
        file.seek(start)
        return file.read(size)


def _normal(name: str) -> str:
    return unicodedata.normalize("NFC", posixpath.normpath(name.replace("\\", "/")))


def _zip_name(member: zipfile.ZipInfo) -> str:
    """Many programs write names in UTF-8 without setting the flag that says so."""
    with contextlib.suppress(UnicodeError):
        if not member.flag_bits & _UTF8_NAME:
            return member.filename.encode("cp437").decode()
    return member.filename


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def _walk(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[str]:
    """The files below a folder. Links to folders are followed, unless they lead back to one above."""
    if (real := folder.resolve()) in above:
        return
    try:
        entries = [(entry.name, entry.is_dir()) for entry in os.scandir(folder) if not _is_hidden(entry.name)]
    except OSError as error:
        raise DataError(f"cannot read {folder}: {error.strerror}") from None
    for name, is_folder in entries:
        if not is_folder:
            yield name
        elif name != "lost+found":
            yield from (f"{name}/{inner}" for inner in _walk(folder / name, (*above, real)))
