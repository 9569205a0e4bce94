import unittest
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from guest.machine import disk

BLOCK = 4096


def free_blocks(*, free, available, user=0, free_inodes=10):
    stat = SimpleNamespace(f_bfree=free, f_bavail=available, f_frsize=BLOCK, f_files=100, f_ffree=free_inodes)
    with mock.patch("os.statvfs", return_value=stat), mock.patch("os.geteuid", return_value=user):
        return disk.free_bytes(Path("/")) // BLOCK


class FreeSpace(unittest.TestCase):
    def test_an_ext4_disk_that_root_has_filled_has_none(self):
        self.assertEqual(free_blocks(free=4096, available=0), 0)

    def test_only_root_has_the_blocks_that_are_kept_from_other_users(self):
        self.assertEqual(free_blocks(free=10_096, available=0), 6000)
        self.assertEqual(free_blocks(free=10_096, available=0, user=1000), 0)

    def test_a_file_system_that_reserves_nothing_has_all_its_free_blocks(self):
        self.assertEqual(free_blocks(free=100, available=100), 100)

    def test_a_disk_without_inodes_has_none(self):
        self.assertEqual(free_blocks(free=10_000, available=9000, free_inodes=0), 0)
