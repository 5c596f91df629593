import pytest

from tests.support.runs import FRAMES, SPELLING, Project


@pytest.fixture
def frames(tmp_path):
    """Makes a project from the frame classifier and further lines."""
    return lambda *lines, name="run": Project(tmp_path / name, FRAMES, *lines)


@pytest.fixture(scope="session")
def speller(tmp_path_factory):
    """A trained encoder-decoder. Tests leave its model as it is."""
    project = Project(tmp_path_factory.mktemp("speller"), SPELLING)
    project.run()
    return project
