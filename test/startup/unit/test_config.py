import unittest

from guest.contract.input import GuestInput, Seconds
from support import INPUT, SECONDS, config


class Loading(unittest.TestCase):
    def test_every_key_of_the_contract_has_a_field(self):
        self.assertEqual((INPUT.keys(), SECONDS.keys()), (GuestInput.__required_keys__, Seconds.__required_keys__))
        loaded = config(checkpointDir="out", env={"camelCase": "kept"})
        self.assertEqual((loaded.checkpoint_dir, loaded.save_after_failure), ("out", 300))
        self.assertEqual(loaded.env, {"camelCase": "kept"})
