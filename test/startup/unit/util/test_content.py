import json
import unittest

from guest.util.content import Unreadable, json_bytes, opened
from support import hide, temporary_folder

SECRET = "made-up-secret"


class Reading(unittest.TestCase):
    def setUp(self):
        hide(self, SECRET)
        self.file = temporary_folder(self) / "file"

    def test_a_secret_is_masked_wherever_two_reads_divide_it(self):
        self.file.write_text(f"a {SECRET} b")
        with opened(self.file) as content:
            for cut in range(content.size):
                self.assertEqual(content.read(0, cut) + content.read(cut, 100), b"a ************** b")

    def test_a_tail_that_begins_within_a_secret_is_masked(self):
        self.file.write_text(f"a {SECRET} b")
        with opened(self.file, tail=5) as content:
            self.assertEqual(content.read(0, 5), b"*** b")

    def test_a_binary_output_stays_intact_and_a_binary_log_is_masked(self):
        self.file.write_text(f"\0{SECRET}")
        for keep_binary, state in ((True, "intact"), (False, "masked")):
            with opened(self.file, keep_binary=keep_binary) as content:
                self.assertEqual(SECRET.encode() in content.read(0, 100), keep_binary)
                self.assertEqual(content.secret, state)

    def test_a_file_that_shrinks_while_it_is_open_is_unreadable(self):
        self.file.write_text("a long text")
        with opened(self.file) as content:
            self.file.write_text("short")
            self.assertRaises(Unreadable, content.read, 0, 100)

    def test_masking_does_not_break_json(self):
        hide(self, 'quote"in-it')
        self.assertEqual(json.loads(json_bytes({"notes": ['a quote"in-it', 1]})), {"notes": ["a ***********", 1]})
