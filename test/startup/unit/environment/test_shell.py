import unittest

from guest.environment.shell import explain


class Explanations(unittest.TestCase):
    def test_a_death_by_sigpipe_is_put_down_to_pipefail(self):
        self.assertIn("set +o pipefail", explain(141, ""))

    def test_an_unset_variable_is_named_only_if_it_ended_the_log(self):
        line = "bash: line 1: DATA: unbound variable\n"
        self.assertIn("DATA is not set", explain(1, line))
        self.assertEqual(explain(1, line + "more\n" * 5), "")
