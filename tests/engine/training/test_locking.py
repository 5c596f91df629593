import errno
import os
import tempfile

import pytest

from rnnframe.engine.training.locking import locked
from rnnframe.errors import ConfigError
from rnnframe.storage import scratch_beside

fcntl = pytest.importorskip("fcntl")


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK])
def test_without_flock_only_a_living_run_blocks(tmp_path, monkeypatch, caplog, code):
    (left_behind := tmp_path / "model.lock").write_text("4711\nanother-node\n")
    flock = fcntl.flock

    def flock_elsewhere(file, operation):
        if os.path.samestat(os.fstat(file), left_behind.stat()):
            raise OSError(code, os.strerror(code))
        flock(file, operation)

    monkeypatch.setattr(fcntl, "flock", flock_elsewhere)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "local"))
    with locked(f"{tmp_path}/model"), pytest.raises(ConfigError, match="another run"), locked(f"{tmp_path}/model"):
        pass
    assert "has no file locks" in caplog.text


@pytest.mark.parametrize("suffix", ["state", "003", "frozen-0a1b2c3d"])
def test_what_a_killed_run_was_writing_is_removed(tmp_path, suffix):
    own, other = (scratch_beside(tmp_path / f"{model}.{suffix}") for model in ("model", "other"))
    own.mkdir()
    other.mkdir()
    with locked(f"{tmp_path}/model"):
        assert not own.exists() and other.exists()
