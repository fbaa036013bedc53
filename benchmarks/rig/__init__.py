"""What a benchmark of the whole service stands on: a scripted model and real processes on a scratch home.

Times are `time.monotonic()`, which every process on a machine shares.
"""

from benchmarks.rig.client import Client
from benchmarks.rig.model import Arrival, Model, holds, scripted_model
from benchmarks.rig.running import in_parallel, positive, run, wait_for
from benchmarks.rig.service import Deployment, deployment, postgres, stop

__all__ = [
    "Arrival",
    "Client",
    "Deployment",
    "Model",
    "deployment",
    "holds",
    "in_parallel",
    "positive",
    "postgres",
    "run",
    "scripted_model",
    "stop",
    "wait_for",
]
