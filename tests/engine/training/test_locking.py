import errno
import os
import tempfile

import pytest

from rnnframe.engine.training.locking import locked
from rnnframe.errors import ConfigError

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
