"""Every threshold and bound of diagnosis, each with its reason. Times are in seconds."""

from gputop_dist.model.blockage import BlockedOn, Reason
from gputop_dist.model.faults import AlarmAfter

# When a fault is an alarm

ALARM_SECONDS = {
    # Nothing ends such a hold but a person. The wait only rules out a passing one.
    AlarmAfter.HOLD: 1.0,
    # It cannot end, but ranks are read one after another, so what one look shows may be torn.
    AlarmAfter.DEADLOCK: 2.0,
    # Longer than most steps and checkpoints, and a tenth of NCCL's default timeout.
    AlarmAfter.STALL: 60.0,
    # Loading weights, and a slow file server, rightly take minutes.
    AlarmAfter.SLOW_STALL: 300.0,
    AlarmAfter.NEVER: float("inf"),
}
FINAL_STATUSES = "hung", "failed", "finished"
"""The job gets no further, so there is nothing to confirm or to forecast."""
POINT_SECONDS = 10.0
"""A rank is pointed at well before the alarm, as someone who is looking wants a first answer."""
URGENT_SHARE = 0.25
"""Of its threshold. A deadlock this old is looked at more often, and a younger one is common."""
FIRST_LOOKS_SECONDS = 2.5
"""A hold that was there when we came has ripened by then. Under strace, new ones never cease."""
PAUSE_MARGIN = 1.5
"""A pause that the job has come back from may be this much longer the next time."""
LONGEST_NORMAL_PAUSE = 1200.0
"""A longer one was itself a hang, and must not blunt the next alarm."""
LATEST_ALARM_SHARE, NEAR_TIMEOUT_SHARE = 0.9, 0.5
"""Of torch's own timeout, after which there is no job left to look at."""
TOGETHER_SECONDS = 1.5
"""Faults that began together are reported together, though one is seen a look later."""
SAME_MOMENT_SECONDS = 2.0
"""Ranks are read up to a sample apart, so stalls within this of each other began together."""
NOTICEABLE_SECONDS = 1.0
"""A shorter wait is part of every step."""
LEAST_WATCH_OF_A_STANDSTILL = 3.0
"""With nobody waiting, the last collective's date says nothing of the work done since."""
UNMOVED_SECONDS = 5.0
"""One native call can take this long. Past it, a stack that stays is worth a mention."""
LONGEST_START_UP = 600.0
"""An older job that has finished no collective just makes none."""

# What a rank is blocked on

HOLDS = frozenset((BlockedOn.SIGNAL, BlockedOn.TRACER, BlockedOn.DEBUGGER_PROMPT))
SLOW_WAITS = frozenset(
    (
        *(BlockedOn.DISK, BlockedOn.FILE, BlockedOn.FILE_LOCK),
        *(BlockedOn.PIPE, BlockedOn.SOCKET, BlockedOn.SOCKET_OR_PIPE, BlockedOn.STORE),
    )
)
"""A slow file server or peer rightly makes these last minutes."""
STOPPED_FROM_OUTSIDE = frozenset((BlockedOn.SIGNAL, BlockedOn.TRACER))
MAY_AWAIT_A_RANK = frozenset(
    (
        *(BlockedOn.SOCKET, BlockedOn.SOCKET_OR_PIPE, BlockedOn.FILE_LOCK),
        *(BlockedOn.SLEEP, BlockedOn.POLLING, BlockedOn.STORE),
        *(BlockedOn.WORKERS_BARRIER, BlockedOn.REMOTE_RESULT),
    )
)
"""Ranks signal to each other in these ways too, through a store or a file."""
AWAITS_A_SIGNAL = BlockedOn.WORKERS_BARRIER, BlockedOn.STORE, BlockedOn.POLLING
"""Beside a rank that is stuck in any other way, these are its victims. The surest comes first."""
AWAITS_A_RANK = frozenset((*AWAITS_A_SIGNAL, BlockedOn.FILE_LOCK))
"""Beside a rank that works, these are taken to wait for it."""
SLOW_WORK = "io", "compile"
"""These rightly take minutes, as start-up does."""
AWAITS_OTHER_ACTORS = frozenset((BlockedOn.NEXT_CALL, BlockedOn.REMOTE_RESULT))
"""Trainers rest in these for minutes, while other actors make their next rollouts."""
STUCK_BY_ITSELF = HOLDS | {BlockedOn.LOADER}
"""No rank that is out of sight can be the cause of these."""
AWAITS_NO_RANK = frozenset(
    (
        *(BlockedOn.DISK, BlockedOn.FILE, BlockedOn.PIPE, BlockedOn.TERMINAL),
        *(BlockedOn.CHILD, BlockedOn.SLEEP, BlockedOn.LOADER),
    )
)
"""Seen from outside, these are no way to wait for a rank. A sleep that polls is POLLING there."""
MAY_BE_FOR_A_RANK = frozenset(BlockedOn) - AWAITS_NO_RANK
MAY_BE_A_STORE = frozenset((BlockedOn.SOCKET, BlockedOn.SOCKET_OR_PIPE, BlockedOn.UNKNOWN))
MAY_AWAIT_INPUT = MAY_BE_A_STORE | {BlockedOn.PIPE, BlockedOn.TERMINAL}
"""A server with no request waits in these."""
MAY_AWAIT_THE_NETWORK = MAY_BE_A_STORE | {BlockedOn.GPU, BlockedOn.STORE}
"""A wait for the GPU may be one for a collective in a CUDA graph."""


def alarm_after(reason: Reason) -> AlarmAfter:
    on = reason.worker_on or reason.on
    if on in HOLDS:
        return AlarmAfter.HOLD
    return AlarmAfter.SLOW_STALL if on in SLOW_WAITS else AlarmAfter.STALL


# Who diverged

WITNESSES = 3
"""Of each side, the histories of this many of its lowest ranks are read. Nodes send no more."""
LEAST_REPEATS = 3
"""Twice may be chance. Anything that has come this often is a pattern."""
LONGEST_SKIP = 8
"""A branch holds a few calls. Over more, one repeating history matches another by chance."""
LONGEST_LOOKBACK = 128
"""Ranks that have been out of step for longer would have hung before now."""
RECENT_OOM_SECONDS = 10.0
"""A rank that skips a step for want of memory is out of step at its next call."""
FEW_MISSING_DUMPS = 0.25
"""Where a culprit is known and more of the files than this are missing, they were not collected."""

# Deaths

TIE_SECONDS = 0.02
"""Exits this close together are seen in either order."""
AFTERMATH_SECONDS = 5.0
"""A rank that misses a peer fails within this."""
GROUP_KILL_SECONDS = 1.0
"""Processes that are killed at once are gone within this of each other."""
BEREAVEMENT_SECONDS = 60.0
"""A loader looks at its workers every 5 s, and its rank then takes some time to unwind."""
DYING_SECONDS = 0.5
"""A look this soon before a rank was gone was taken while it freed its memory."""
LAST_ENTRIES = 32
"""A step's gradient buckets, all of which can be issued before the first of them fails."""
UNWINDING_SECONDS = 180.0
"""After its timeout torch writes dumps and aborts, which takes up to minutes."""

# Pace

PACE_WINDOW_SECONDS = 30.0
"""Long enough for jitter to even out, and short enough to follow a change."""
PACE_REVIEW_SECONDS = 3.0
"""A review goes over the whole window, which is too costly for every sample."""
LEAST_TIMED_CALLS, LEAST_TIMED_SECONDS, LEAST_TIMES_LAST = 30, 5.0, 10
"""Over fewer, chance makes stragglers."""
STRAGGLERS_PART = 0.8
"""Of all the waiting. Jitter alone can give one rank 60%."""
STRAGGLERS_COST = 0.2
"""Of the others' time. Less is not worth a restart."""
SEEN_WAITING = 0.4
"""Of that cost, the others' profiles have to show this much in some one place."""
ROTATING_COST = 0.35
"""Every job waits somewhat for whichever rank is last."""
COMMUNICATION_SHARE = 0.6
"""Past this, more GPUs make the job slower."""
LEAST_LOOKS, LEAST_STACKS = 10, 3
"""Before a share of looks, or a commonest line, means anything."""
BUSY_UTILIZATION, LEAST_ACTIVITY_LEAD, ACTIVITY_SHARE = 80, 10, 0.6
"""In percent, and as a share. Like GPUs that do like work differ by far less."""
PAUSES_LEFT_OUT = 3
"""A checkpoint or an evaluation is a pause, not a pace."""
PROMPT_SECONDS = 0.25
"""A GPU call's times are those of enqueueing. They are the GPU's too if it ends this soon after."""
COMPLETION_SECONDS = 120.0
"""A member's entry that has not come by then has left its ring unread."""
LOOKS_KEPT, STACKS_KEPT = 30, 15
"""About one window's worth of each."""
BUCKET_LOOKBACK = 48
"""Entries that hold two steps of most models' gradient buckets."""
RATE_LOOKBACK, RATE_SECONDS = 384, 10.0
"""Entries searched for steps, which keeps a review cheap, and how long a rate is averaged over."""
PAUSE_PHASES, LONG_PAUSE_SECONDS = ("evaluating", "saving", "loading"), 3.0
"""The rate starts anew after these. A shorter one may come in every step."""
MOST_LIKE_BUCKETS, PASS_MARGIN = 32, 1.5
"""A step may have several buckets of one size. The calls of one backward pass are known from the
counters, to within this factor: start-up and evaluation count there too."""
SEVERAL_PASSES = 1.6
"""In a round of calls. Two rates of the same thing differ by less, whatever their windows."""
PATTERN_AGREEMENT = 0.95
"""Logging and evaluation put a few other calls among a step's."""
INPUT_SHARE, SATURATED_SHARE = 0.35, 0.85
"""Of a rank's time, and of its workers' or its GPU's. Workers that are started anew for each short
epoch take less."""
CROWDED_INPUT_SHARE = 0.2
"""Less will do where the workers are short of cores, as they then slow their rank's own work."""
FULL_CORES_SHARE, CORE_WAIT_SHARE = 0.75, 0.25
"""Loaders are short of cores if they use this much of them, or a worker waits this much for one."""
LIKE_CPU_SHARE = 0.75
"""Of the CPU time of the costliest loader on its cores. With less, a loader has less to do."""
LEAST_DATA_SHARE = 0.05
"""Of the whole window. With less, not even its last seconds can have been starved."""
LEAST_INPUT_SECONDS, LASTING_INPUT_SECONDS, INPUT_PROFILES = 7.0, 20.0, 7
"""Each is longer than a loader takes to start, and short enough to follow a change."""
OVERHEAD_SHARE, OVERHEAD_STEPS = 0.2, 4
"""A habit has to take this much of the time, in so many different steps. A model that is compiled
well is compiled in fewer: its forward, its backward, and once more with sizes that may vary."""
OVERHEAD_SECONDS = 600.0
"""One compilation can outlast the usual window, so habits are followed for this long."""
GRADIENT_AGREEMENT = 0.75
"""Calls are counted from the start, so those of start-up and evaluation blur the count a pass."""
SLOWDOWN_RATIO, RECOVERED_RATIO = 1.5, 1.25
"""Of seconds a step. Shared hosts and uneven batches account for less."""
SLOW_SECONDS, SLOW_STRETCHES, SHORTEST_STRETCH_SECONDS = 10.0, 4, 1.0
"""Every stretch has to be slow. A shorter one fits in a burst of batches from many workers."""
LEAST_USUAL_SECONDS, LUCKY_RATIO = 5.0, 1.1
"""A pace is known after the first. One so brief may be better than the true one by the second."""
SLOWDOWNS_PART, EXCESS_PART, LEAST_EXCESS = 0.5, 0.6, 0.1
"""A rank, or a place, is named if it has this much of the time that was lost. Shares differ by
less than the last by chance."""

# Two runs

SURE_ERRORS = 3.0
"""A difference has to be this many standard errors, which chance gives once in 370 times."""
CHANGE_RATIO, LEAST_CHANGE_RATIO = 1.1, 1.05
"""Two runs of one job differ by less than the first. The second will do at a single line."""
LEAST_EXTRA_PART = 0.1
"""Of the extra time. A line with less is not where to look."""
RESTS_PART = 0.25
"""Ranks are singled out only if the others have gained less than this of what they have."""
SAME_LINE_WEIGHT = 1.2
"""Of two lines that are equally like an earlier one, that with its number is the same."""

# Resources

HIGH_POWER_SHARE = 0.97
"""That is normal, but beside a power brake or a lost GPU it points at the power supply."""
STRAY_CONTEXT_SHARE, LARGEST_CONTEXT = 0.5, 2 << 30
"""A context with no tensors in it is small, both beside the rank's own GPU and in bytes."""
TREND_BUCKET_SECONDS, TREND_BUCKETS = (1.5, 8.0, 40.0, 200.0, 1000.0), 4
"""Growth has to hold over this many stretches in a row, at any one of these time scales."""
TREND_HORIZON = 10
"""Growth is believed this many times as far ahead as it has been watched."""
TREND_TURN, TREND_LEVELLING = 0.9, 0.4
"""Use that has fallen to the first share of its peak has turned. A last rise of less than the
second share of the mean is a plateau."""
SERIOUS_SHARE, IMMINENT_SECONDS, LONG_WATCH_SECONDS = 0.5, 25.0, 120.0
"""Under this share of the limit, growth is usually loading, unless it is this near or lasting."""
RISE_SECONDS = 10.0
"""A rise within this is too fast for a trend to warn of it."""
LEAK_HORIZON_SECONDS = 3600.0
"""Tensors are counted exactly, with no cache to warm up, so their growth is believed for longer."""
RECENT_RETRY_SECONDS = 300.0
"""One retry is harmless, and is not worth a warning for the rest of the run."""
RECENT_FLAP_SECONDS = 300.0
"""A port that has stayed up for this long is no longer warned of."""
LINK_TO_HANG_SECONDS = 60.0
"""A job misses a link by its next step, and a long call can be under way as the link is cut."""
TREND_FROM_SHARE = 1 / 8
"""GPU and shared memory below this share of the limit are not worth following."""
RANK_BUCKET_SECONDS, LEAST_LEAK = (3.0, 12.0, 60.0, 300.0, 1500.0), 32 << 20
"""With no limit in sight, growth must last longer, and be more than caches take as they warm up."""
LEAST_GROWTH, GROWERS_SHARE = 1 << 20, 1 / 3
"""A rank is named if it has grown by a third of the most that any has, and that is no noise."""

# Bounds, which keep the cost of a look in step with what a person would read

MOST_OF_A_KIND = 64
MOST_CHECKED = 64
MOST_SITES = 6
MOST_CITED = 3
MOST_STEPS_CITED = 6
MOST_FINDINGS_OF_A_KIND = 8
MOST_FOCUSED = 32
MOST_ATTEMPTS = 100
MOST_RANKS_TIMED = 1024
MOST_RANKS_COMPARED, MOST_STRETCHES = 256, 64
LEAST_TIMED_KEPT, MOST_TIMED_KEPT = 100, 20_000
MOST_HOSTS_WITH_GPU_TRENDS = 128
