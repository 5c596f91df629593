"""Run an exported StableHLO program with JAX, compare its results with those of TensorFlow's CPU, and time it.

Each such export holds a copy of this file, which needs only JAX. It exits with 1 if the results differ.
"""

from __future__ import annotations

import argparse
import json
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

NEWEST_FORMAT = 1
MOST_LISTED = 10
LARGEST_SCORE = 1e20
"""A score of a larger magnitude marks an unused place in a beam, and is not compared."""

Run = Callable[[], Sequence[Any]]
Compiler = Callable[[str, Sequence[np.ndarray]], tuple[str, Run]]


def compile_with_jax(program: str, arguments: Sequence[np.ndarray]) -> tuple[str, Run]:
    """The name of JAX's first device, and a function that runs the program there and waits for it."""
    import jax
    from jax.extend.backend import get_compile_options

    jax.config.update("jax_enable_x64", True)  # Otherwise JAX would cut the global step to 32 bits.
    device = jax.devices()[0]
    executable = device.client.compile_and_load(program, [device], get_compile_options(1, 1))
    placed = [jax.device_put(argument, device) for argument in arguments]
    return f"{device.device_kind} (JAX {jax.__version__})", lambda: jax.block_until_ready(executable.execute(placed))


def difference(found: np.ndarray, expected: np.ndarray) -> float:
    """The largest difference as a share of the largest value, or of 1 if that is more. Labels must be equal."""
    if found.shape != expected.shape:
        return np.inf
    if expected.dtype.kind not in "fc":
        return 0.0 if np.array_equal(found, expected) else np.inf
    ordinary = np.abs(expected) < LARGEST_SCORE
    if not np.array_equal(ordinary, np.abs(found) < LARGEST_SCORE) or np.isnan(found).any():
        return np.inf
    found, expected = found[ordinary], expected[ordinary]
    return float(np.abs(found - expected).max(initial=0) / np.abs(expected).max(initial=1))


def timed(function: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def main(words: Sequence[str] | None = None, compiler: Compiler = compile_with_jax) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=Path(__file__).parent, help="default: this file's")
    parser.add_argument("--runs", type=int, default=20, help="how many runs to time (default: %(default)s)")
    parser.add_argument("--tolerance", type=float, default=1e-3, help="the largest difference (default: %(default)s)")
    options = parser.parse_args(words)
    if options.runs < 1:
        parser.error("--runs must be at least 1")
    try:
        description = json.loads((options.folder / "rnnframe.json").read_text(encoding="utf-8"))
    except (OSError, ValueError) as error:
        parser.error(f"{options.folder} is not an export: {error}")
    if description["format_version"] > NEWEST_FORMAT:
        parser.error(f"{options.folder} has the newer format {description['format_version']}; use its own script")
    if description["kind"] != "stablehlo":
        parser.error(f"{options.folder} was not exported with --stablehlo")

    stored = {**np.load(options.folder / description["weights"]), **np.load(options.folder / description["example"])}
    program = (options.folder / description["program"]).read_text(encoding="utf-8")
    arguments = [stored[entry["name"]] for entry in description["arguments"]]
    compiling, (device, run) = timed(lambda: compiler(program, arguments))
    differences = {
        entry["name"]: difference(np.asarray(found), stored[f"result:{entry['name']}"])
        for entry, found in zip(description["results"], run(), strict=True)
    }
    times = [1000 * timed(run)[0] for _ in range(options.runs)]

    sizes = " ".join(f"{name}={size}" for name, size in description["sizes"].items())
    print(f"{description['program']} for {sizes} on {device}, compiled in {compiling:.1f} s")
    print(f"a run takes {statistics.median(times):.2f} ms (median of {len(times)}; the fastest {min(times):.2f} ms)")
    wrong = {name: value for name, value in differences.items() if value > options.tolerance}
    for name, value in list(wrong.items())[:MOST_LISTED]:
        print(f"{name} differs from the CPU's" + (f" by {value:.1e}" if np.isfinite(value) else ""))
    if wrong:
        print(f"{len(wrong)} of {len(differences)} results are off")
    else:
        print(f"all {len(differences)} results agree with the CPU's, within {max(differences.values()):.1e}")
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
