import unittest
from unittest import mock

from guest.util.net import NetError, retry
from guest.util.timing import Deadline, OutOfTime
from support import Clock


class Retries(unittest.TestCase):
    def setUp(self):
        self.clock = Clock(self)

    def test_transient_errors_are_retried_up_to_the_limit(self):
        errors = [NetError("no answer"), NetError("busy", 503)]
        self.assertEqual(retry(mock.Mock(side_effect=[*errors, "answer"]), Deadline(60)), "answer")
        with self.assertRaisesRegex(NetError, "busy"):
            retry(mock.Mock(side_effect=[*errors, "answer"]), Deadline(60), tries=2)

    def test_a_refusal_is_not_retried(self):
        call = mock.Mock(side_effect=NetError("forbidden", 403))
        self.assertRaises(NetError, retry, call, Deadline(60))
        call.assert_called_once()

    def test_the_servers_wait_is_kept_unless_it_outlasts_the_deadline(self):
        answers = [NetError("slow down", 429, retry_after=30), "answer"]
        self.assertRaises(NetError, retry, mock.Mock(side_effect=answers), Deadline(10))
        self.assertEqual(self.clock.now, 1000)
        self.assertEqual(retry(mock.Mock(side_effect=answers), Deadline(60)), "answer")
        self.assertGreaterEqual(self.clock.now, 1030)

    def test_at_the_deadline_silence_is_a_timeout_and_an_answer_stays_an_error(self):
        self.assertRaises(OutOfTime, retry, mock.Mock(side_effect=NetError("no answer")), Deadline(5))
        self.assertRaises(NetError, retry, mock.Mock(side_effect=NetError("busy", 503)), Deadline(5))
