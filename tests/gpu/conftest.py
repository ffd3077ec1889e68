"""Jobs on torch's real NCCL backends: on the stand-ins, or on a real GPU under `make test-gpu`."""

import contextlib
import subprocess

import pytest

from tests.support.gpus import ON_REAL_GPU, StandInGpus
from tests.support.jobs import PYTHON, torchrun
from tests.support.tool import watching


class Machine:
    """Starts jobs on the GPUs that there are, and watches them."""

    def __init__(self, work, forker):
        self.work, self._forker = work, forker
        self.heard = None
        self.gpus = None if ON_REAL_GPU else StandInGpus(work.folder / "gpus")
        self.job_variables, self.monitor_variables = _variables(self.gpus)

    def fork(self, script, *arguments, variables=None):
        """Returns the job's pid once it has given its signal."""
        arguments = [script, *map(str, arguments)]
        pid = self.work.fork(self._forker, arguments, self.job_variables | (variables or {}))
        self.heard = self.work.hear()
        return pid

    def torchrun(self, ranks, *arguments, variables=None):
        job = self.work.start(torchrun(ranks, *arguments), self.job_variables | (variables or {}))
        self.heard = self.work.hear()
        return job.pid

    @contextlib.contextmanager
    def watching(self, pid, **options):
        with watching(pid, variables=self.monitor_variables, **options) as reports:
            yield map(_without_sharing, reports) if ON_REAL_GPU else reports


def _without_sharing(report):
    """A real machine may have one GPU for all ranks, and is rightly warned of that."""
    return report | {"findings": [f for f in report["findings"] if f["kind"] != "gpu_shared"]}


def _variables(gpus):
    # Before torch 2.11 the recorder is off unless it is given a size.
    for_job = {
        "TORCH_NCCL_TRACE_BUFFER_SIZE": "2000",
        "NCCL_IB_DISABLE": "1",
        "NCCL_RAS_ENABLE": "0",
    }
    if gpus is None:
        return for_job, {}
    return for_job | gpus.job_variables(PYTHON), gpus.variables


@pytest.fixture(scope="session")
def forker(lasting_work):
    # Asking CUDA whether there is a GPU would leave every fork unable to use it.
    gpus = None if ON_REAL_GPU else StandInGpus(lasting_work.folder / "gpus")
    variables = _variables(gpus)[0] | {"PYTORCH_NVML_BASED_CUDA_CHECK": "1"}
    return lasting_work.start([PYTHON, "forker.py"], variables, stdout=subprocess.PIPE, text=True)


@pytest.fixture
def machine(request, work, forker):
    if ON_REAL_GPU and request.node.get_closest_marker("stand_ins_only"):
        pytest.skip("this fault cannot be made on a real GPU")
    return Machine(work, forker)
