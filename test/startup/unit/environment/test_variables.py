import os
import unittest
from unittest import mock

from guest.contract.constants import RESERVED_VARIABLES
from guest.environment import paths
from guest.environment.variables import workload_environment
from support import config, patch


class Variables(unittest.TestCase):
    def setUp(self):
        patch(self, mock.patch.dict(os.environ, {"PATH": "/bin", "PYTHONPATH": "/run/lanes"}, clear=True))

    def test_the_reserved_variables_are_exactly_those_that_the_guest_overrides(self):
        passed = dict.fromkeys([*workload_environment(config(), {}), *RESERVED_VARIABLES], "users")
        env = workload_environment(config(env=passed), {})
        overridden = {name for name in passed if "users" not in env[name]}
        # The supervisor sets this one later, once it knows which attempt it has resumed.
        self.assertEqual(overridden | {"EPS_RESUMED_FROM"}, set(RESERVED_VARIABLES))

    def test_the_root_comes_first_on_pythonpath_and_the_guests_own_folder_is_not_on_it(self):
        lane = config(env={"PYTHONPATH": "src"})
        self.assertEqual(workload_environment(lane, {})["PYTHONPATH"], f"{lane.root}:src")

    def test_git_gets_the_token_by_name_and_for_one_host(self):
        code = {"kind": "git", "repo": "https://example.invalid/a/b", "branch": "main", "commit": "abc"}
        env = workload_environment(config(code=code, secrets={"GIT_TOKEN": "id"}), {"GIT_TOKEN": "made-up"})
        self.assertEqual(env["GIT_CONFIG_KEY_1"], "credential.https://example.invalid.helper")
        self.assertEqual([name for name, value in env.items() if "made-up" in value], ["GIT_TOKEN"])

    def test_paths_are_expanded_with_the_workloads_variables(self):
        expected = {"~/a": "/home/a", "a~": "a~", "$A/${A}": "1/1", "${B:-two}": "two", "$B/c": "$B/c"}
        patch(self, mock.patch.dict(paths.expansions, clear=True))
        paths.expand_paths(config(outputs=list(expected)), {"HOME": "/home", "A": "1"})
        self.assertEqual(paths.expansions, expected)
