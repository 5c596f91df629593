"""The devices and the workers of a run, through `tf.distribute`."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import logging
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from rnnframe.engine.config.settings import Settings
from rnnframe.engine.devices import slurm
from rnnframe.engine.devices.cpu import FEW_CORES, cores
from rnnframe.errors import ConfigError, UserError
from rnnframe.lazy import tf

MOST_BATCHES_AT_ONCE = 4

log = logging.getLogger(__name__)


class WorkerLost(UserError):
    """Another process of the run no longer answers."""


@dataclasses.dataclass(frozen=True)
class Cluster:
    """This process's place among the workers. Worker 0 is the chief, which alone writes files."""

    worker: int = 0
    workers: int = 1

    @classmethod
    def from_environment(cls) -> Cluster:
        if _has_tf_config():
            return cls._from_tf_config(os.environ["TF_CONFIG"])
        if slurm.task_count() > 1:
            return cls(slurm.own_task(), slurm.task_count())
        return cls()

    @classmethod
    def _from_tf_config(cls, text: str) -> Cluster:
        try:
            given = json.loads(text)
            tasks = [(job, i) for job in ("chief", "worker") for i in range(len(given["cluster"].get(job, ())))]
            return cls(tasks.index((given["task"]["type"], int(given["task"]["index"]))), len(tasks))
        except (ValueError, KeyError, TypeError, AttributeError):
            example = '{"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}'
            raise ConfigError(f"TF_CONFIG must list the workers and name one of them, as in {example}") from None

    @property
    def is_chief(self) -> bool:
        return self.worker == 0


class Devices:
    """Every GPU that TensorFlow sees, or else every logical CPU. Each runs one replica of the network."""

    def __init__(self, settings: Settings, cluster: Cluster) -> None:
        self.cluster = cluster
        self.kind = _prepare(settings)
        self._strategy: Any = _join_workers(self.kind) if cluster.workers > 1 else None
        if self._strategy:
            self.names = list(self._strategy.extended.worker_devices)
        else:
            self.names = [device.name for device in tf.config.list_logical_devices(self.kind)]
            self._strategy = tf.distribute.MirroredStrategy(self.names) if len(self.names) > 1 else None
        self.replicas = len(self.names) * cluster.workers
        self.own_replicas = range(cluster.worker * len(self.names), (cluster.worker + 1) * len(self.names))

    def __str__(self) -> str:
        devices = f"the {self.kind}" if len(self.names) == 1 else f"{len(self.names)} {self.kind}s"
        return devices if self.cluster.workers == 1 else f"{devices} of each of {self.cluster.workers} workers"

    def mirrored(self) -> contextlib.AbstractContextManager[Any]:
        """Variables made inside have a copy on every device."""
        return self._strategy.scope() if self._strategy else tf.device(self.names[0])

    def copies(self, variable: Any) -> Sequence[Any]:
        return self._strategy.experimental_local_results(variable) if self._strategy else [variable]

    def run(self, function: Callable[[int], Any]) -> Sequence[Any]:
        """The result of `function(replica)` on each device of this worker."""
        if not self._strategy:
            with tf.device(self.names[0]):
                return [function(0)]

        def on_replica() -> Any:
            return function(int(tf.get_static_value(tf.distribute.get_replica_context().replica_id_in_sync_group)))

        return self._strategy.experimental_local_results(self._strategy.run(on_replica))

    def summed(self, nest: Any) -> Any:
        """The tensors summed over the replicas of all workers. Call it from the function that `run` runs."""
        if not self._strategy or not tf.nest.flatten(nest):
            return nest
        return tf.distribute.get_replica_context().all_reduce("SUM", nest)

    def gathered(self, value: Any) -> list[Any]:
        """Each worker's `value`, which JSON must be able to hold. Waits for all of them."""
        if self.cluster.workers == 1:
            return [value]
        # The bytes travel as floats, since TensorFlow keeps int32 tensors out of the GPU memory that NCCL reads.
        line = np.frombuffer(json.dumps(value).encode() + b"\n", np.uint8).astype(np.float32)
        with self.watched():
            lines = self._strategy.experimental_distribute_values_from_function(lambda _: tf.constant(line))
            joined = self._strategy.gather(lines, axis=0).numpy().astype(np.uint8).tobytes()
        return [json.loads(each) for each in joined.splitlines()[:: len(self.names)]]

    @contextlib.contextmanager
    def watched(self) -> Iterator[None]:
        """Explain the failure of an exchange between workers."""
        errors = tf.errors
        try:
            yield
        except (
            errors.UnavailableError,
            errors.AbortedError,
            errors.CancelledError,
            errors.DeadlineExceededError,
        ) as error:
            if self.cluster.workers == 1:
                raise
            raise WorkerLost(
                f"worker {self.cluster.worker} stops, because another worker has died or cannot be reached. "
                "Start all workers again with the same command, and the run resumes"
            ) from error


def batches_at_once(settings: Settings, splits_batches: bool = False) -> int:
    """How many batches a device runs side by side outside training. One loop's small operations keep one core busy.

    A caller that `splits_batches` to have so many loses speed in each. So it gets several only if one batch cannot use
    a second core at all, because each operation has a single thread.
    """
    if settings.eager or (settings.device != "cpu" and tf.config.get_visible_devices("GPU")):
        return 1
    if not splits_batches:
        return min(cores(), MOST_BATCHES_AT_ONCE)
    return min(cores(), FEW_CORES) if tf.config.threading.get_intra_op_parallelism_threads() == 1 else 1


def _has_tf_config() -> bool:
    return os.environ.get("TF_CONFIG", "").strip() not in ("", "{}")


def _prepare(settings: Settings) -> str:
    """Choose the kind of device, and set it up if TensorFlow has not yet started."""
    gpus = tf.config.get_visible_devices("GPU")
    with contextlib.suppress(RuntimeError):
        if settings.device == "cpu":
            tf.config.set_visible_devices([], "GPU")
        for gpu in tf.config.get_visible_devices("GPU"):
            if not tf.config.get_logical_device_configuration(gpu):
                tf.config.experimental.set_memory_growth(gpu, True)
    if not gpus and settings.device in ("gpu", "cuda"):
        log.warning("the config asks for a GPU, but TensorFlow sees none; using the CPU")
    return "GPU" if gpus and settings.device != "cpu" else "CPU"


def _join_workers(kind: str) -> Any:
    """Without being asked for NCCL, TensorFlow passes the GPUs' gradients between machines through the hosts."""
    if not _has_tf_config():
        task = {"type": "worker", "index": slurm.own_task()}
        os.environ["TF_CONFIG"] = json.dumps({"cluster": {"worker": slurm.task_addresses()}, "task": task})
    log.info("waiting for the other workers")
    ways = tf.distribute.experimental.CommunicationImplementation
    has_nccl = kind == "GPU" and sys.platform == "linux"
    options = tf.distribute.experimental.CommunicationOptions(implementation=ways.NCCL if has_nccl else ways.AUTO)
    try:
        return tf.distribute.MultiWorkerMirroredStrategy(communication_options=options)
    except RuntimeError as error:
        raise ConfigError("with several workers, a config may run TensorFlow only inside its functions") from error
