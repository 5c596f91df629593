import pytest
from hypothesis import settings

from rnnframe.engine.devices.startup import prepare_process

prepare_process()
pytest.register_assert_rewrite("tests.support")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--gpu-policy", action="store_true", help="where no device is named, take the GPU's policy")


def pytest_configure(config):
    if config.getoption("--gpu-policy"):
        from rnnframe.kernels.policy import DevicePolicy

        choose = DevicePolicy.choose
        DevicePolicy.choose = lambda device=None, **options: choose(device or "GPU", **options)
    config.addinivalue_line("markers", "gpu: compares the CPU with a GPU, and is skipped without one")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import tensorflow as tf

        if not tf.config.list_physical_devices("GPU"):
            pytest.skip("TensorFlow sees no GPU")


@pytest.fixture
def write(tmp_path):
    """Writes text or bytes under a name, and gives the path."""

    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(path)

    return write
