"""A shell speaks for srun here, as no real node can be made to start once and then not again."""

import selectors

from gputop_dist.sources.remote.slurm.step import Step, TaskLink


def links_that_start(links, hosts):
    said = "".join(f"{task}: @gputop-dist host {host}\n" for task, host in enumerate(hosts))
    with selectors.DefaultSelector() as selector:
        step = Step(["sh", "-c", 'printf %s "$0"; exec cat', said], links, selector)
        for key, _ in selector.select():
            key.data()
        return step.give_up()


def test_a_node_that_started_in_an_earlier_step_does_not_hold_up_every_later_one():
    links = [TaskLink(host, lambda: None) for host in "abc"]
    links = links_that_start(links, "ab")
    assert [link.host for link in links] == ["a", "b"]
    assert [link.host for link in links_that_start(links, "a")] == ["a"]
