import unittest

from guest.util.timing import Deadline, EarlierDeadline, FractionalDeadline, OutOfTime
from support import Clock


class Deadlines(unittest.TestCase):
    def setUp(self):
        self.clock = Clock(self)

    def test_one_can_be_brought_forward_but_not_put_back(self):
        deadline = Deadline(10)
        deadline.shorten(20)
        self.assertEqual(deadline.left(), 10)
        deadline.shorten(0)
        self.assertRaises(OutOfTime, deadline.check)

    def test_a_child_passes_no_later_than_its_parent(self):
        parent = Deadline(100)
        child = Deadline(50, parent)
        parent.shorten(5)
        self.assertEqual(child.left(), 5)

    def test_a_wait_that_never_succeeds_ends_at_the_deadline(self):
        self.assertFalse(Deadline(3).wait_until(lambda: False, step=1))
        self.assertEqual(self.clock.now, 1003)

    def test_an_earlier_deadline_gives_up_most_of_its_gap_when_time_runs_short(self):
        parent = Deadline(100)
        earlier = EarlierDeadline(parent, 15)
        self.assertEqual(earlier.left(), 85)
        parent.shorten(20)
        self.assertEqual(earlier.left(), 16)

    def test_a_fraction_follows_its_parent_and_counts_the_time_already_spent(self):
        parent = Deadline(100)
        half = FractionalDeadline(parent, 1 / 2)
        self.clock.advance(10)
        self.assertEqual(half.left(), 40)
        parent.shorten(30)
        self.assertEqual(half.left(), 10)
