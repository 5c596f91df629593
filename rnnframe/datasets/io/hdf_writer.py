"""Writes HDF datasets."""

from __future__ import annotations

import contextlib
import math
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rnnframe.datasets.io.ragged import Padded, joined
from rnnframe.errors import ConfigError, DataError
from rnnframe.storage import check_writable, failed_write, is_named_gzip, replacing
from rnnframe.tensor import Data

_BYTES_AT_ONCE = 1 << 22


class _FrameBuffer:
    """One key's frames, kept in a temporary file until their number is known."""

    def __init__(self, folder: Path, like: np.ndarray) -> None:
        self.file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115 (the writer closes it)
        self.dtype, self.frame_shape = like.dtype, like.shape[1:]
        self.lengths: list[np.ndarray] = []

    def copy_to(self, file: Any, name: str) -> None:
        """Write the frames to `file` as one unchunked array, which is the fastest to read."""
        total = sum(int(lengths.sum()) for lengths in self.lengths)
        stored = file.create_dataset(name, (total, *self.frame_shape), self.dtype)
        frame_bytes = self.dtype.itemsize * math.prod(self.frame_shape)
        step = _BYTES_AT_ONCE // max(frame_bytes, 1) + 1
        self.file.seek(0)
        for start in range(0, total if frame_bytes else 0, step):
            block = np.frombuffer(self.file.read(step * frame_bytes), self.dtype)
            stored[start : start + step] = block.reshape(-1, *self.frame_shape)


class HDFWriter:
    """Streams sequences into an HDF dataset, which appears under its name only when the `with` block ends well.

    with HDFWriter("out.hdf", {"data": template}) as writer:
        writer.add_batch({"data": (values, lengths)}, tags)

    The key `data` becomes the file's inputs and the others its targets. Of a template only `sparse` and `dim` count;
    shapes and dtypes come from the values. `labels` gives the names of a key's classes.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        templates: Mapping[str, Data],
        labels: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        self.path, self.templates, self.labels = Path(path), dict(templates), labels or {}
        self._frames: dict[str, _FrameBuffer] = {}
        self._tags: list[np.ndarray] = []
        if is_named_gzip(self.path):
            raise ConfigError(f"cannot write {self.path}: an HDF file is read in place, so its name may not end in .gz")
        check_writable(self.path)
        with self._writing():
            self.path.parent.mkdir(parents=True, exist_ok=True)

    def add_batch(self, inputs: Mapping[str, Padded], tags: Sequence[str]) -> None:
        """Append batch-major, padded values. A value without a time axis is stored as one frame."""
        for key in self.templates:
            values, lengths = inputs[key]
            frames = joined(np.asarray(values), None if lengths is None else np.asarray(lengths))
            with self._writing():
                if key not in self._frames:
                    self._frames[key] = _FrameBuffer(self.path.parent, frames)
                stored = self._frames[key]
                if frames.shape[1:] != stored.frame_shape:
                    raise DataError(
                        f"cannot write {self.path}: only the time axis may vary, but the frames of {key!r} have "
                        f"the shapes {stored.frame_shape} and {frames.shape[1:]}"
                    )
                stored.file.write(frames.astype(stored.dtype, copy=False).tobytes())
            stored.lengths.append(np.ones(len(tags), np.int32) if lengths is None else np.array(lengths, np.int32))
        self._tags.append(_strings(tags))

    def __enter__(self) -> HDFWriter:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        try:
            if error_type is None:
                self._finish()
        finally:
            for frames in self._frames.values():
                with contextlib.suppress(OSError):  # A full disk was already reported when writing failed.
                    frames.file.close()

    def _finish(self) -> None:
        import h5py

        if not self._tags:
            raise DataError(f"cannot write {self.path}: there are no sequences")
        tags = np.concatenate(self._tags)
        targets = sorted(self.templates.keys() - {"data"})
        lengths = np.zeros((len(tags), 1 + max(len(targets), 1)), np.int32)
        # h5py gets a Python file object, because it then reports a full disk as an OSError.
        with replacing(self.path) as scratch, scratch.open("w+b") as raw, h5py.File(raw, "w") as file:
            for column, key in enumerate(["data", *targets]):
                if key in self._frames:
                    lengths[:, column] = np.concatenate(self._frames[key].lengths)
                    self._write_key(file, key)
            file["seqLengths"], file["seqTags"] = lengths, tags
            file.attrs.update(numSeqs=len(tags), numTimesteps=lengths[:, 0].sum(dtype=np.int64), numDims=1)

    def _write_key(self, file: Any, key: str) -> None:
        frames, template = self._frames[key], self.templates[key]
        size = (template.dim or 0) if template.sparse else (frames.frame_shape or (1,))[-1]
        labels = _strings(self.labels.get(key, []))
        if key == "data":
            frames.copy_to(file, "inputs")
            file.attrs.update(inputPattSize=size, numLabels=size)
            if len(self.templates) == 1:
                file["labels"] = labels
            elif len(labels):
                # In a file with targets, RETURNN would read `labels` as the targets' labels.
                file["inputLabels"] = labels
        else:
            frames.copy_to(file, f"targets/data/{key}")
            file.require_group("targets/size").attrs[key] = [size, 1 + len(frames.frame_shape)]
            file[f"targets/labels/{key}"] = labels

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise failed_write(self.path, error) from error


def _strings(texts: Sequence[str]) -> np.ndarray:
    return np.array([text.encode() for text in texts], "S")
