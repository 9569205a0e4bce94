import json
import unittest
from pathlib import Path

from guest.reporting.sentinels import NOTE_LIMIT, parse

REQUIRED = {"sentinel_schema_version": 1, "kind": "epm:results", "version": 1}


def parsed(**fields):
    return parse(Path("issue-7-a.json"), json.dumps({**REQUIRED, **fields}).encode())


class Parsing(unittest.TestCase):
    def test_a_gate_blocks_unless_it_says_otherwise(self):
        self.assertFalse(parsed(blocks_pipeline=True)["blocks_pipeline"])
        self.assertTrue(parsed(Gate="review")["blocks_pipeline"])
        for fields in ({"blocks_pipeline": False}, {"blocks_pipeline": " No"}, {"blocksPipeline": 0}):
            self.assertFalse(parsed(gate="review", **fields)["blocks_pipeline"], fields)

    def test_numbers_that_javascript_cannot_hold_become_strings(self):
        self.assertEqual(parsed(note=[2**53, float("nan"), 1.5, 7])["note"], [str(2**53), "NaN", 1.5, 7])

    def test_a_long_note_is_cut_and_marked(self):
        sentinel = parsed(payload="x" * (NOTE_LIMIT + 1))
        self.assertEqual((len(sentinel["note"]), sentinel["note_truncated"]), (NOTE_LIMIT, True))

    def test_an_invalid_file_is_refused_with_the_cause(self):
        causes = {
            b"": "it is empty",
            b"{": "it is not JSON",
            b"[]": "not a JSON object",
            b'{"kind": "a"}': "it lacks sentinel_schema_version, version",
            json.dumps({**REQUIRED, "sentinel_schema_version": 2}).encode(): "is not 1",
            b'{"note": ' + b"[" * 100 + b"]" * 100 + b"}": "nested more than",
        }
        for body, cause in causes.items():
            self.assertRaisesRegex(ValueError, cause, parse, Path("a.json"), body)
