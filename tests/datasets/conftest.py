import io

import numpy as np
import pytest
import soundfile


@pytest.fixture
def sound():
    """Gives the bytes of an audio file with a rising tone."""

    def sound(samples=1600, rate=16000, kind="WAV"):
        file = io.BytesIO()
        soundfile.write(file, 0.5 * np.sin(np.arange(samples) ** 2 / 5000), rate, format=kind)
        return file.getvalue()

    return sound
