"""Any way to write a list of hosts gives that list, and nothing else gives an unsafe name."""

import re

from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet

from gputop_dist.errors import UserError
from gputop_dist.sources.remote.host_lists import MOST_HOSTS, expand, hosts_in_file
from tests.support.damage import rounds

FORMS = ["{}", "{}:4", "{}:4:ifhn=ib0", "{} slots=8", "  {}\tslots = 8 max-slots=8", "{} # spare"]
FORMS += ["{} 4", "rank 0={} slot=1:0-2", "{0}\n{0}", "{},"]
PIECES = [
    *"[[]],,--::!&^/@=#%$;'` \t\n\0a1é",
    "node",
    "0",
    "007",
    "19999",
    "9" * 30,
    "[1-3]",
    "::1",
]


def test_every_form_of_a_list_gives_the_list():
    for rng in rounds(300):
        names = [rng.choice(("n{}", "me@gpu-{}.lab", "10.0.0.{}")).format(at) for at in range(5)]
        lines = [rng.choice(FORMS).format(name) + rng.choice(("", "\n", "\n# a")) for name in names]
        text = "\n".join(lines).replace("\n", rng.choice(("\n", "\r\n", "\r")))
        assert (
            hosts_in_file(text.encode(rng.choice(("utf-8", "utf-8-sig", "utf-16"))), "f") == names
        )


def test_any_text_gives_plain_names_or_a_refusal():
    outcomes = set()
    for rng in rounds(1500):
        text = "".join(rng.choices(PIECES, k=rng.randrange(1, 12)))
        try:
            hosts = hosts_in_file(text.encode(), "f")
        except UserError:
            hosts = []
        assert len(hosts) <= MOST_HOSTS
        assert all(re.fullmatch(r"[\w:][\w.:@%-]*", host, re.ASCII) for host in hosts), text
        outcomes.add(bool(hosts))
    assert outcomes == {True, False}


def test_operators_give_the_hosts_that_clustershell_gives():
    for rng in rounds(300):
        items = rng.choices(["n1", "n2", "n[1-4]", "n[2-8/2]", "n[3,5]", "gpu7"], k=5)
        text = "".join(item + rng.choice(",,!&^") for item in items)[:-1] + ",last"
        assert sorted(expand(text)) == sorted(NodeSet(text, resolver=RESOLVER_NOGROUP)), text
