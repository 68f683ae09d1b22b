"""Which stages a call goes through, and in what order."""

from ..kernels.engine import Engine
from ..solution.task import Task
from ..sources.protocol import Source
from .escalate import Stage
from .stages.cholesky import Cholesky
from .stages.fused import FusedKernel
from .stages.qr import QR
from .stages.rank_revealing import RankRevealing
from .stages.small import SmallProblem
from .stages.windows import WindowKernel, WindowScan


def stages_for(task: Task, engine: Engine, source: Source) -> list[Stage]:
    """`escalate` passes over those that do not suit the problems that are left."""
    if task.method == "qr":
        return [QR()]
    precise = [
        FusedKernel("extended"),
        WindowKernel("extended"),
        WindowScan(reanchors=False),
        WindowScan(reanchors=True),
        RankRevealing("extended"),
    ]
    if task.method == "extended":
        return precise
    method = "cholesky" if task.method == "auto" else task.method
    quick = [SmallProblem(), FusedKernel(method), WindowKernel(method), Cholesky(method)]
    quickest = next(stage for stage in quick if stage.suits(task, engine, source))
    if task.method == "auto":
        return [quickest, *precise, QR()]
    return [quickest, RankRevealing(method), RankRevealing("extended")]
