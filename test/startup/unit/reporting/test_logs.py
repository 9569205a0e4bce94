import unittest
from unittest import mock

from guest.record.uploader import Uploader
from guest.reporting.logs import Log, last_phase
from guest.util.net import NetError
from guest.util.timing import Deadline
from support import MemoryStore, hide, temporary_folder


class Phases(unittest.TestCase):
    def test_the_last_phase_line_counts(self):
        self.assertEqual(last_phase(b"[phase=load]\n12:00 [phase=train_2 step=1]\nloss 0.3\n"), "train_2")
        self.assertIsNone(last_phase(b"loss 0.3\n"))

    def test_done_is_ignored_on_a_line_that_reports_a_failure(self):
        for line in (b"[phase=done] rc=1", b"rc=-9 [phase=done]", b"[phase=done] NOT reached"):
            self.assertEqual(last_phase(b"[phase=train]\n" + line), "train", line)
        self.assertEqual(last_phase(b"rc=1\n[phase=done] rc=0"), "done")


class Chunks(unittest.TestCase):
    def setUp(self):
        self.file, self.store = temporary_folder(self) / "log", MemoryStore()
        self.log = Log(self.file, Uploader(self.store, "", {}))

    def push(self, text):
        with self.file.open("a") as file:
            file.write(text)
        self.log.push(Deadline(60))

    def test_the_start_of_a_secret_waits_for_its_end(self):
        hide(self, "made-up-secret")
        self.push("key: made-up")
        self.push("-secret\n")
        chunks = {"log/0000000000000000": b"key: ", "log/0000000000000005": b"**************\n"}
        self.assertEqual(self.store.objects, chunks)

    def test_a_chunk_whose_upload_failed_is_sent_again_unchanged(self):
        with mock.patch.object(self.store, "put", side_effect=NetError("no answer")):
            self.assertRaises(NetError, self.push, "one\n")
        self.push("two\n")
        self.push("")
        self.assertEqual(list(self.store.objects.values()), [b"one\n", b"two\n"])
