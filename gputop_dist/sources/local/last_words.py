"""A dead rank's exception, from torchrun's error file or from the log of its standard error."""

import signal

from msgspec.structs import replace

from gputop_dist.interpret.logs import exception_in, ray_dismissal, ray_failure, recorded_exception
from gputop_dist.model.secrets.masking import Secrets
from gputop_dist.model.snapshot import Exit
from gputop_dist.probes.linux.rank_logs import RankLogs


def with_last_words(
    exit: Exit, logs: RankLogs, rank: int, spawn_index: int | None, secrets: Secrets
) -> Exit:
    notice = ray_dismissal(logs.ray_log(), secrets)
    if not notice and exit.code == -signal.SIGKILL:
        return exit
    log, record = logs.log(), logs.error_record()
    if notice:
        exit, log = replace(exit, ended_by="dismissal", notice=notice), ray_failure(log)
    chain = recorded_exception(*record, secrets) if record else ()
    chain = chain or exception_in(log, rank, spawn_index, exit.code, secrets)
    return replace(exit, chain=chain) if chain else exit
