"""Tells a workload that failed because another node had from one that failed by itself."""

import re

# What gloo, NCCL and torchrun say when the other end has gone.
LOST_PEER = re.compile(
    rb"connection (closed|reset) by (remote )?peer|broken pipe|remote process exited|ncclRemoteError"
    rb"|collective operation timeout|timed out waiting \d+ms for|Dist(Network|Store)Error|Rendezvous\w+Error",
    re.IGNORECASE,
)
# An exception, other than the one with which torchrun sums up, or a rank that was killed or crashed.
ERROR = re.compile(rb"\b(?!ChildFailed|Signal)\w*(Error|Exception): \S|exitcode *: -(4|7|8|9|11)\b")


def has_only_lost_peer(log_tail: bytes) -> bool:
    """When one rank crashes, those beside it lose their peer too. So a node with any other error is a cause."""
    lines = log_tail.splitlines()
    return any(map(LOST_PEER.search, lines)) and not any(
        ERROR.search(each) and not LOST_PEER.search(each) for each in lines
    )
