"""From a net dict to a `Plan`, which needs no TensorFlow, and from a plan to a `Program`, which computes."""

from rnnframe import layers  # noqa: F401  (importing it registers the built-in layers)
from rnnframe.network import conditional, gradient, subnetwork  # noqa: F401  (they register their layers)
from rnnframe.network.network import Network
from rnnframe.network.parameters import Parameters
from rnnframe.network.plan import Mode, Plan
from rnnframe.network.program import Outcome, Program
from rnnframe.network.results import Result
from rnnframe.network.settings import NetworkSettings

__all__ = ["Mode", "Network", "NetworkSettings", "Outcome", "Parameters", "Plan", "Program", "Result"]
