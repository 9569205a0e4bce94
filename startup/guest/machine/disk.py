"""How much room the disk has left."""

import os

from guest.config import WORKSPACE

FULL_DISK_BYTES = 256 << 10
# ext4 keeps 2% of its blocks, and at most this many, for its own bookkeeping. It reports them as free all the same.
EXT4_MAX_RESERVED_BLOCKS = 4096


def free_bytes(path: os.PathLike[str]) -> int:
    """What this process can still write. Root may also use the blocks that are kept from other users."""
    stat = os.statvfs(path)
    if stat.f_files and not stat.f_ffree:
        return 0
    for_root = stat.f_bfree - EXT4_MAX_RESERVED_BLOCKS if os.geteuid() == 0 else 0
    return max(stat.f_bavail, for_root) * stat.f_frsize


def disk_is_full() -> bool:
    return free_bytes(WORKSPACE) < FULL_DISK_BYTES
