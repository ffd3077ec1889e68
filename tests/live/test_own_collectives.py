"""A job whose collectives go through a library that is not read."""

import subprocess

import pytest

from tests.support.jobs import torchrun
from tests.support.own_collectives import check_judged_from_threads
from tests.support.tool import watching

pytestmark = pytest.mark.launchers

# It has torchcomms' file name and namespace, and sleeps on a futex until its peer comes.
_SOURCE = """
#include <fcntl.h>
#include <semaphore.h>
#include <string>
namespace torch::comms {
sem_t *arrivals(int rank) {
    return sem_open(("/" NAME + std::to_string(rank)).c_str(), O_CREAT, 0600, 0);
}
void wait(sem_t *peers) { sem_wait(peers); }
}
extern "C" void all_reduce(int rank) {
    static sem_t *own = torch::comms::arrivals(rank), *peers = torch::comms::arrivals(1 - rank);
    sem_post(own);
    torch::comms::wait(peers);
    sem_unlink(("/" NAME + std::to_string(rank)).c_str());
}
"""


def test_a_rank_that_waits_in_torchcomms_is_not_blamed(work):
    library = work.folder / "torchcomms/_comms.so"
    library.parent.mkdir()
    name = f'-DNAME="comms-{work.environment["MASTER_PORT"]}-"'
    command = ["g++", "-x", "c++", "-shared", "-fPIC", name, "-o", library, "-"]
    subprocess.run(command, input=_SOURCE, text=True, check=True)
    job = work.start(torchrun(2, "own_collectives.py", library))
    work.hear()
    with watching(job.pid) as reports:
        check_judged_from_threads(work, reports, "through torchcomms")
