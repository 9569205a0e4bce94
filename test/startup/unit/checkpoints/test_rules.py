import io
import json
import random
import stat
import tempfile
import unittest
import zipfile
from pathlib import Path

from guest.checkpoints.formats import is_truncated
from guest.checkpoints.names import UNNUMBERED, group_of
from guest.checkpoints.rules import CheckpointTracker, Scan, Writers
from guest.record.item import Item

SETTLE = 10
TRAINER = 42
HUGGING_FACE = ["config.yaml", "model.safetensors", "training_args.bin", "optimizer.pt", "trainer_state.json"]


class Folder:
    """A checkpoint folder on a clock of its own. A file's content is the step that wrote it."""

    def __init__(self):
        self.now = 1000.0
        self.files = {}
        self.open = set()
        self.tracker = CheckpointTracker()

    def write(self, name, step=0, size=100_000, close=True, target=None):
        self.now += 0.001
        inode = self.files[name].inode if name in self.files else (1, int(self.now * 1e6))
        mode, at = (stat.S_IFLNK if target else stat.S_IFREG) | 0o644, int(self.now * 1e9)
        self.files[name] = Item(name, str(step).encode(), size, at, mode, at, inode, target=target)
        (self.open.discard if close else self.open.add)(inode)

    def save(self, step, names, folder=""):
        for name in names:
            self.write(folder + name, step)

    def look(self, after=0.0, writers=Writers.RUNNING, signalled_at=float("inf")):
        self.now += after
        is_alive = writers is Writers.RUNNING
        open_files = {inode: {TRAINER} for inode in self.open} if is_alive else {}
        alive = frozenset([TRAINER] if is_alive else [])
        self.tracker.update(dict(self.files), Scan(self.now, SETTLE, writers, open_files, alive, signalled_at))
        return {name: int(item.source) for files in self.tracker.finished.values() for name, item in files.items()}


def steps(finished):
    return sorted(set(finished.values()))


class Rules(unittest.TestCase):
    def setUp(self):
        self.folder = Folder()

    def test_a_first_save_needs_a_pause_and_later_ones_do_not(self):
        self.folder.save(1, ["model", "optimizer"], "checkpoint-1/")
        self.assertEqual(self.folder.look(SETTLE - 1), {})
        self.assertEqual(steps(self.folder.look(2)), [1])
        self.folder.save(2, ["model", "optimizer"], "checkpoint-2/")
        self.assertEqual(steps(self.folder.look(0.1)), [1, 2])

    def test_a_long_pause_within_a_save_does_not_end_it(self):
        for prefix in ("", "step_{}/"):
            folder = Folder()
            folder.save(1, ["model", "optimizer"], prefix.format(1))
            folder.look(SETTLE)
            folder.save(2, ["model"], prefix.format(2))
            self.assertEqual(steps(folder.look(20 * SETTLE)), [1])

    def test_transformers_first_checkpoint_is_not_finished_before_its_last_file(self):
        self.folder.save(1, HUGGING_FACE[:-1], "checkpoint-1/")
        self.assertEqual(self.folder.look(20 * SETTLE), {})
        self.assertEqual(self.folder.look(writers=Writers.STOPPED), {})

    def test_a_save_that_lacks_a_ranks_file_is_not_finished(self):
        self.folder.save(1, ["rank0.pt", "rank1.pt"], "ckpt-1/")
        self.folder.look(SETTLE)
        self.folder.save(2, ["rank0.pt"], "ckpt-2/")
        self.assertEqual(steps(self.folder.look(writers=Writers.STOPPED)), [1])

    def test_a_trainer_that_changes_what_it_saves_is_followed(self):
        self.folder.save(1, ["config", "best", "last"])
        self.folder.look(SETTLE)
        for step in (2, 3):
            self.folder.save(step, ["last"])
            self.folder.look(1)
        self.assertEqual(self.folder.look(1), {"config": 1, "best": 1, "last": 3})

    def test_a_checkpoint_that_is_deleted_before_the_next_is_written_stands(self):
        self.folder.save(1, ["model", "optimizer"], "checkpoint-1/")
        self.folder.look(SETTLE)
        self.folder.files.clear()
        self.assertEqual(steps(self.folder.look(SETTLE)), [1])
        self.folder.save(2, ["model"], "checkpoint-2/")
        self.assertEqual(steps(self.folder.look(1)), [1])
        self.folder.save(2, ["optimizer"], "checkpoint-2/")
        self.assertEqual(steps(self.folder.look(5)), [2])

    def test_a_pointer_waits_for_the_checkpoint_that_it_names(self):
        for target in ("checkpoint-{}", None):
            folder = Folder()
            for step, names in ((1, ["model", "optimizer"]), (2, ["model"])):
                folder.save(step, names, f"checkpoint-{step}/")
                folder.write("latest", step, target=target and target.format(step))
                finished = folder.look(2 * SETTLE)
            self.assertEqual((steps(finished), finished["latest"]), ([1], 1))

    def test_temporary_files_are_never_part_of_a_checkpoint(self):
        self.folder.save(1, ["model.pt"])
        self.folder.look(SETTLE)
        self.folder.save(2, ["model.pt.tmp", "tmp-checkpoint-2/model"])
        self.assertEqual(self.folder.look(100 * SETTLE), {"model.pt": 1})

    def test_a_file_that_its_writer_died_with_is_not_finished(self):
        self.folder.write("model", 1, close=False)
        self.folder.look(5 * SETTLE)
        self.assertEqual(self.folder.look(1, Writers.FAILED), {})

    def test_no_crash_at_any_point_of_any_save_leaves_a_torn_checkpoint(self):
        for seed in range(500):
            with self.subTest(seed=seed):
                self.crash_somewhere(random.Random(seed))

    def crash_somewhere(self, chance):
        folder = Folder()
        pattern = chance.choice(["", "checkpoint-{step}/", "run-7/global_step{step}/", "step{step}-"]) + "{name}"
        names = ["model.pt", "optimizer.pt", "rng_0.pt", "rng_1.pt", "scheduler.pt"][: chance.randint(1, 5)]
        gap, pause = chance.choice([0.3, 4, 60]), chance.choice([0, 0.01])
        crash_step, crash_file, whole = chance.randint(2, 5), chance.randrange(len(names) + 1), 0

        def check(finished):
            for step in steps(finished):
                expected = {pattern.format(name=name, step=step) for name in names}
                self.assertEqual({name for name in finished if finished[name] == step}, expected)
                self.assertLessEqual(step, whole)

        for step in range(1, crash_step + 1):
            for index, name in enumerate(names[: crash_file if step == crash_step else None]):
                folder.write(pattern.format(name=name, step=step), step, size=chance.randrange(90_000), close=False)
                if chance.random() < 0.3:
                    check(folder.look(pause))
                folder.write(pattern.format(name=name, step=step), step)
                whole = step if index == len(names) - 1 else whole
                folder.now += pause
                if chance.random() < 0.3:
                    check(folder.look())
            for _ in range(3 if step < crash_step else 0):
                check(folder.look(gap / 3))
        if crash_file < len(names) and chance.random() < 0.5:
            folder.write(pattern.format(name=names[crash_file], step=crash_step), crash_step, chance.randrange(90_000))
        finished = folder.look(0.01, Writers.FAILED)
        check(finished)
        # Only a first save that is written over, or left, before any pause can be lost.
        if crash_step > 3 or gap > SETTLE:
            self.assertEqual(max(steps(finished), default=0), whole)


class Names(unittest.TestCase):
    def test_files_are_grouped_by_the_checkpoint_that_their_names_say(self):
        groups = {
            "checkpoint-20/global_step20/shard_3.pt": "checkpoint-20",
            "lr3-epoch2/checkpoint-20/model": "lr3-epoch2/checkpoint-20",
            "iter_0001000/mp_rank_00/model.pt": "iter_0001000",
            "100/params/a": "100",
            "version_0/epoch=1-step=200.ckpt": "version_0/epoch=1-step=200",
            "model-step20.pt": "step20",
            "model-00001-of-00002.safetensors": UNNUMBERED.name,
            "rank0/model.pt": UNNUMBERED.name,
            "tmp-checkpoint-20/model": UNNUMBERED.name,
        }
        self.assertEqual({name: group_of(name, False).name for name in groups}, groups)


class Formats(unittest.TestCase):
    def test_a_file_of_a_known_format_is_cut_short_at_every_length_but_its_own(self):
        header = json.dumps({"__metadata__": {}, "w": {"data_offsets": [0, 40]}}).encode()
        archive = io.BytesIO()
        with zipfile.ZipFile(archive, "w") as writer:
            writer.writestr("data.pkl", "weights")
        files = {
            "model.safetensors": len(header).to_bytes(8, "little") + header + bytes(40),
            "optimizer.pt": archive.getvalue(),
            "state.json": b'{"global_step": 20}',
        }
        with tempfile.TemporaryDirectory() as folder:
            for name, data in files.items():
                path = Path(folder, name)
                for length in range(9, len(data) + 1):
                    path.write_bytes(data[:length])
                    self.assertEqual(is_truncated(Item.of(name, path)), length < len(data), (name, length))
