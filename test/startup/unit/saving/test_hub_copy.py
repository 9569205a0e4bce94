import unittest

from guest.record.item import Item
from guest.saving.hub_copy import BATCH_BYTES, batches


def commits(*sizes):
    files = {str(index): Item(str(index), b"", size) for index, size in enumerate(sizes)}
    return [[item.size for item in batch.values()] for batch in batches(files)]


class Batches(unittest.TestCase):
    def test_commits_stay_under_100_files_until_there_would_be_too_many_commits(self):
        self.assertEqual([len(each) for each in commits(*[1] * 200)], [99, 99, 2])
        self.assertEqual([len(each) for each in commits(*[1] * 6000)], [200] * 30)

    def test_small_files_go_first_and_a_huge_one_goes_alone(self):
        half, huge = BATCH_BYTES // 2, 9 * BATCH_BYTES
        self.assertEqual(commits(huge, half, half, 1, huge), [[1, half], [half], [huge], [huge]])
