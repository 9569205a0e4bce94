import unittest

from guest.record.earlier_attempts import read_saved
from guest.util.timing import Deadline
from support import MemoryStore


def tree(*paths, **more):
    return {"files": [{"path": path, "object": path} for path in paths], **more}


def result(phase, started=True, resumed_from=None):
    return {"ending": {"phase": phase, "workloadStarted": started}, "status": {"resumedFrom": resumed_from}}


MANIFEST = tree("outputs/a", "outputs/ckpt/last", "workload.log", checkpointFolder="outputs/ckpt")
SNAPSHOT = tree("outputs/ckpt/whole", folder="outputs/ckpt")


def restored(*attempts, for_resume=True):
    """What is restored from the last of the attempts, each of which is given as its record's files by name."""
    files = {f"lane/{index}/{name}.json": each[name] for index, each in enumerate(attempts) for name in each}
    saved = read_saved(MemoryStore(files), "lane", str(len(attempts) - 1), Deadline(60))
    return [entry["record"] + entry["path"] for entry in saved.outputs(for_resume=for_resume)]


class Outputs(unittest.TestCase):
    def test_a_success_gives_its_final_files(self):
        attempt = {"result": result("done"), "manifest": MANIFEST, "checkpoint": SNAPSHOT}
        self.assertEqual(restored(attempt), ["lane/0/outputs/a", "lane/0/outputs/ckpt/last"])

    def test_a_failure_gives_its_snapshot_in_place_of_its_checkpoint_folder(self):
        attempt = {"result": result("failed"), "manifest": MANIFEST, "checkpoint": SNAPSHOT}
        self.assertEqual(restored(attempt), ["lane/0/outputs/a", "lane/0/outputs/ckpt/whole"])

    def test_without_a_snapshot_only_an_input_gets_the_checkpoint_folder(self):
        attempt = {"result": result("failed"), "manifest": MANIFEST}
        self.assertEqual(restored(attempt), ["lane/0/outputs/a"])
        self.assertEqual(restored(attempt, for_resume=False), ["lane/0/outputs/a", "lane/0/outputs/ckpt/last"])

    def test_an_attempt_whose_workload_never_began_gives_nothing(self):
        self.assertEqual(restored({"result": result("failed", started=False), "manifest": MANIFEST}), [])

    def test_an_attempt_that_saved_nothing_gives_what_it_resumed_from(self):
        first = {"result": result("failed"), "manifest": MANIFEST, "checkpoint": SNAPSHOT}
        second = {"status": {"resumedFrom": "0"}, "spec": {"guest": {"checkpointDir": "ckpt"}}}
        self.assertEqual(restored(first, second), ["lane/0/outputs/a", "lane/0/outputs/ckpt/whole"])

    def test_the_completion_sentinel_is_not_restored(self):
        manifest = tree("outputs/eval_results/issue_7/att-0/.completion-sentinel.json")
        self.assertEqual(restored({"result": result("done"), "manifest": manifest}), [])
