"""Drivers of Ray: ray_jobs.py SCENARIO. Without RAY_ADDRESS one starts a cluster of its own."""

import os
import sys
import threading
import time

import ray

HERE = os.environ["TEST_WORKPLACE"]


def connect():
    own = {"num_cpus": 4, "include_dashboard": False, "object_store_memory": 100 << 20}
    own["_temp_dir"] = os.environ["TEST_RAY_FOLDER"]
    address = os.environ.get("TEST_RAY_NODE", "127.0.0.1")
    ray.init(_node_ip_address=address, **{} if "RAY_ADDRESS" in os.environ else own)


def train(loop, failures=0):
    import ray.train.torch

    run = ray.train.RunConfig(
        storage_path=f"{HERE}/results", failure_config=ray.train.FailureConfig(failures)
    )
    scaling = ray.train.ScalingConfig(num_workers=2)
    ray.train.torch.TorchTrainer(loop, scaling_config=scaling, run_config=run).fit()


def steered():
    import steered

    steered.train()


def unreported():
    """Rank 1 is stuck on a lock, and rank 0 waits for it in no collective."""
    import torch
    import torch.distributed as dist
    from signals import say

    for step in range(100):
        dist.all_reduce(torch.ones(4))
        if (dist.get_rank(), step) == (1, 3):
            say(os.getpid())
            threading.Event().wait()  # stuck
        ray.train.report({"step": step})


@ray.remote(num_cpus=0)
class Learner:
    """As the frameworks for reinforcement learning have them: no variable names its place."""

    def join(self, rank, port):
        import torch.distributed as dist

        dist.init_process_group("gloo", f"tcp://127.0.0.1:{port}", rank=rank, world_size=2)
        return os.getpid()

    def step(self):
        import torch

        torch.ones(4, requires_grad=True).sum().backward()
        torch.distributed.all_reduce(torch.ones(4))  # waiting


def teams():
    """The first rests between its steps. Of the second only rank 0 is told to step."""
    from signals import say

    found = {port: [Learner.remote(), Learner.remote()] for port in (29601, 29602)}
    joins = [a.join.remote(rank, port) for port, own in found.items() for rank, a in enumerate(own)]
    pids = ray.get(joins)
    ray.get([actor.step.remote() for own in found.values() for actor in own])
    found[29602][0].step.remote()
    say(" ".join(map(str, pids)))
    time.sleep(1000)


SCENARIOS = {
    "steered": lambda: train(steered),
    "restarted": lambda: train(steered, failures=1),
    "unreported": lambda: train(unreported),
    "teams": teams,
}

if __name__ == "__main__":
    connect()
    SCENARIOS[sys.argv[1] if sys.argv[1:] else "steered"]()
