"""The peak memory of this process."""

import resource
from pathlib import Path


def peak_megabytes():
    status = Path("/proc/self/status")
    if status.exists():  # On Linux, getrusage would count the parent's peak too.
        return int(status.read_text().partition("VmHWM:")[2].split()[0]) / 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
