import json
import math
import os
import random
import unittest
from types import SimpleNamespace
from unittest import mock

from guest.config import Config
from guest.reporting import metric_lines
from guest.reporting.logs import excerpt
from guest.reporting.metric_lines import MetricsFile
from guest.reporting.series import Averages, Series
from guest.reporting.trainer_state import TrainerState
from guest.util import warnings
from guest.util.timing import Deadline
from support import config, patch, temporary_folder


class SeriesTest(unittest.TestCase):
    def test_a_short_one_is_kept_whole(self):
        series = Series()
        for step, value in enumerate([3.0, math.nan, 1.0]):
            series.add((step, value))
        self.assertEqual(series.points(), [[0, 3.0], [1, None], [2, 1.0]])

    def test_a_long_one_keeps_its_ends_and_its_extremes_in_few_points(self):
        rng = random.Random(1)
        for count in (199, 200, 201, 1_000, 123_457):
            values = [rng.gauss(0, 1) for _ in range(count)]
            series = Series()
            for point in enumerate(values):
                series.add(point)
            kept = dict(series.points())
            self.assertLess(len(kept), 410)
            self.assertEqual({step: values[step] for step in kept}, kept)
            self.assertLessEqual({0, count - 1, values.index(max(values)), values.index(min(values))}, set(kept))

    def test_averages_stay_few_and_keep_the_mean(self):
        averages = Averages()
        for second in range(6_400):
            averages.add([second, 100 * (second % 2)])
        self.assertLess(len(averages.rows()), 400)
        self.assertEqual({percent for _, percent in averages.rows()}, {50})


class MetricsFileTest(unittest.TestCase):
    def setUp(self):
        self.path = temporary_folder(self) / "metrics.jsonl"
        self.file = MetricsFile(self.path)
        patch(self, mock.patch.dict(warnings._notes, clear=True))
        patch(self, mock.patch.object(warnings, "say"))

    def append(self, data, is_complete=False, seconds=60):
        with self.path.open("ab") as file:
            file.write(data)
        self.file.read(Deadline(seconds), is_complete)
        return self.file.table.latest()

    def codes(self):
        return [each["code"] for each in warnings.listed()]

    def test_a_line_counts_once_it_is_whole(self):
        self.assertEqual(self.append(b'{"step": 1, "loss": 2}\n{"step": 2, "lo'), {"step": 1, "loss": 2})
        self.assertEqual(self.append(b'ss": 1}\n{"acc": 0.5}'), {"step": 2, "loss": 1})
        self.assertEqual(self.append(b"", is_complete=True), {"step": 2, "loss": 1, "acc": 0.5})
        self.assertEqual(self.file.table.series["acc"].points(), [[2, 0.5]])
        self.assertEqual(self.codes(), [])

    def test_a_damaged_line_is_skipped(self):
        damaged = [
            b"{oops",
            b"[1]",
            b"\xff\x00",
            b"[" * 100_000,
            b'{"a":' * 5_000 + b"1" + b"}" * 5_000,
            b"x" * 3_000_000,
        ]
        self.assertEqual(self.append(b"\n".join([b'{"a": 1}', *damaged, b'{"b": 2}\n'])), {"a": 1, "b": 2})
        self.assertEqual(self.codes(), ["metrics_damaged"])

    def test_every_kind_of_value_becomes_valid_json(self):
        line = b'{"a": NaN, "b": -inf, "c": nan, "d": 1e999, "e": %s, "f": {"g": true}, "h": [1], "i": "x", "j": null}'
        latest = self.append(b"\xef\xbb\xbf" + line % (b"9" * 5_000) + b"\r\n")
        expected = {"a": "NaN", "b": "-Infinity", "c": "NaN", "d": "Infinity", "e": "Infinity"}
        self.assertEqual(latest, {**expected, "f.g": True, "i": "x", "j": None})
        json.dumps([latest, [each.points() for each in self.file.table.series.values()]], allow_nan=False)

    def test_a_file_that_is_written_anew_is_read_from_its_start(self):
        self.append(b'{"epoch": 1}\n')
        for text in ('{"epoch": 2}\n', '{"e": 3}\n', '{"epoch": 4, "longer": 1}\n'):
            self.path.write_text(text)
            self.assertEqual(self.append(b""), json.loads(text))

    def test_keys_past_the_limit_are_left_out(self):
        latest = self.append(json.dumps({f"k{number}": 1 for number in range(300)}).encode() + b'\n{"k0": 2}\n')
        self.assertEqual((len(latest), latest["k0"], self.codes()), (metric_lines.MOST_KEYS, 2, ["metrics_too_many"]))

    def test_with_no_time_left_the_last_lines_are_still_read(self):
        lines = b"".join(b'{"step": %d}\n' % step for step in range(300_000))
        self.assertEqual(self.append(lines, is_complete=True, seconds=0), {"step": 299_999})
        self.assertEqual(self.codes(), ["metrics_skipped"])


class TrainerStateTest(unittest.TestCase):
    def setUp(self):
        self.root = temporary_folder(self)
        patch(self, mock.patch.object(Config, "root", self.root))
        self.state = TrainerState(
            config(), SimpleNamespace(taken_ns=0, is_changed=lambda path, _: "code" not in path.parts)
        )

    def write(self, folder, step, cut=None):
        history = [{"loss": 1 / step, "step": step}, {"eval_loss": math.nan, "step": step}]
        callbacks = {"TrainerControl": {"args": {"should_save": True}, "attributes": {}}}
        text = json.dumps({"global_step": step, "log_history": history, "stateful_callbacks": callbacks}, indent=2)
        path = self.root / folder / "trainer_state.json"
        path.parent.mkdir(parents=True)
        path.write_text(text[: text.index(cut) + 1] if cut else text)
        os.utime(path, (step, step))

    def test_the_newest_whole_one_that_the_workload_wrote_counts(self):
        self.write("runs/a/checkpoint-2", 2)
        self.write("runs/a/checkpoint-4", 4)
        self.write("runs/a/checkpoint-8", 8, cut="}")
        self.write("code", 10)
        self.write(".venv/lib", 20)
        self.state.read(Deadline(60))
        self.assertEqual(self.state.table.latest(), {"loss": 0.25, "step": 4, "eval_loss": "NaN"})


class ExcerptTest(unittest.TestCase):
    def test_a_progress_bar_does_not_push_out_the_lines_before_it(self):
        path = temporary_folder(self) / "log"
        path.write_text("loaded\r\n" + "".join(f"\r{done}/1000 |####|" for done in range(1001)) + "\n", newline="")
        self.assertEqual(excerpt(path), "loaded\n1000/1000 |####|")
