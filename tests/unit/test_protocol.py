"""A reader skips the fields that it does not know, so a changed message needs a new number."""

from typing import get_args

import msgspec

from gputop_dist.sources.remote import protocol

FIELDS_BY_VERSION = {
    4: {
        "Ping": [],
        "ListJobs": ["variables"],
        "Attach": ["pid", "interval"],
        "Sample": ["afresh", "brief", "focus", "stacks", "profile"],
        "PySpy": ["packed"],
        "Pong": ["clock"],
        "Jobs": ["found"],
        "Candidate": ["key", "pid", "description", "is_whole", "master"],
        "Changes": ["afresh", "data"],
        "Refusal": ["problem", "remedy"],
    },
}


def test_the_messages_are_those_of_the_protocols_number():
    messages = (*get_args(protocol.Request | protocol.Reply), protocol.Candidate)
    fields = {
        message.__name__: [field.encode_name for field in msgspec.structs.fields(message)]
        for message in messages
    }
    assert fields == FIELDS_BY_VERSION.get(protocol.VERSION)
