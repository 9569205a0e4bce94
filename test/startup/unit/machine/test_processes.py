import os
import subprocess
import unittest
from unittest import mock

from guest.machine import processes


class Listing(unittest.TestCase):
    def setUp(self):
        self.child = subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True)
        self.addCleanup(self.child.communicate)

    def test_it_finds_a_process_in_another_session_but_none_in_our_own(self):
        found = [process.pid for process in processes.in_other_sessions()]
        self.assertIn(self.child.pid, found)
        self.assertNotIn(os.getpid(), found)

    def test_it_reads_nothing_about_the_kernels_threads(self):
        sessions = {0: 1, self.child.pid: self.child.pid}
        with (
            mock.patch("os.getsid", lambda pid: sessions.get(pid, 0)),
            mock.patch.object(processes, "read_proc", wraps=processes.read_proc) as read,
        ):
            processes.in_other_sessions()
        read.assert_called_once_with(self.child.pid, "stat")
