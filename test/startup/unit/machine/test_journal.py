import json
import unittest
from types import SimpleNamespace
from unittest import mock

from guest.machine import journal
from guest.machine.journal import Ending, Journal
from support import patch, temporary_folder


class Boots(unittest.TestCase):
    def setUp(self):
        self.folder = temporary_folder(self) / "att-1"

    def boot(self):
        """A boot keeps the disk, and starts with empty memory."""
        patch(self, mock.patch.object(journal, "RUN_DIR", temporary_folder(self)))
        return Journal(SimpleNamespace(state_dir=self.folder))

    def test_an_attempt_begins_only_once(self):
        first = self.boot()
        self.assertEqual([first.begin(), first.begin(), self.boot().begin()], [True, False, False])

    def test_the_ending_survives_a_reboot_under_the_keys_that_older_disks_have(self):
        first, ending = self.boot(), Ending("failed", "workload_failed", "It exited 3.", 3)
        first.begin()
        first.end(ending)
        self.assertEqual(self.boot().ending(), ending)
        stored = json.loads((self.folder / "ending.json").read_text())
        older = {key: stored[key] for key in ("phase", "reason", "note", "exit_code", "gate", "at")}
        (self.folder / "ending.json").write_text(json.dumps(older))
        self.assertEqual(self.boot().ending(), ending)

    def test_a_value_that_the_disk_refuses_is_reported_and_kept_in_memory(self):
        say = patch(self, mock.patch.object(journal, "say"))
        without_folder = self.boot()
        without_folder.write("notified", "ok")
        self.assertEqual(without_folder.read("notified"), "ok")
        say.assert_called_once()

    def test_lines_go_to_the_disk_and_to_memory_only_when_the_disk_refuses_them(self):
        patch(self, mock.patch.object(journal, "say"))
        first = self.boot()
        first.write_lines("stored", lambda: [b"1\n"])
        self.assertEqual(list(first.read_lines("stored")), [1])
        first.begin()
        first.write_lines("stored", lambda: [b"2\n[3", b"]\n"])
        self.assertEqual([list(each.read_lines("stored")) for each in (first, self.boot())], [[2, [3]]] * 2)
