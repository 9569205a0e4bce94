import unittest

from guest.prepare.preparation import Failure, failure_of

OFFLINE = Failure(1, b"Collecting torch\nTemporary failure in name resolution\nGiving up\n")


class Failures(unittest.TestCase):
    def test_only_a_failed_download_is_worth_retrying(self):
        self.assertTrue(OFFLINE.in_download)
        self.assertTrue(Failure(22, b"").in_download)
        self.assertFalse(Failure(1, b"SyntaxError: invalid syntax\n").in_download)

    def test_the_ending_gives_the_first_cause_and_a_last_one_that_differs(self):
        ending = failure_of("Setup", [OFFLINE, Failure(128, b"already exists\n")]).ending
        self.assertEqual((ending.reason, ending.exit_code), ("setup_failed", 1))
        self.assertRegex(ending.note, r"1 \(Temporary .*\), and was tried 2 times, the last .* 128 \(already exists\)")
        self.assertNotIn("the last", failure_of("Setup", [OFFLINE, OFFLINE]).ending.note)
