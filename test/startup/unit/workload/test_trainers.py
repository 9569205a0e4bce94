import unittest

from guest.workload.trainers import ProcessRole, foreground_commands, trainers, trapping_shells

SHELL = ProcessRole(1, 0, "bash", is_shell=True)


def handling(pid, parent, name="python", **more):
    return ProcessRole(pid, parent, name, handles_sigterm=True, **more)


def first(*roles):
    return [role.pid for role in trainers([SHELL, *roles])]


class Trainers(unittest.TestCase):
    def test_only_the_ranks_of_uv_run_torchrun_get_it(self):
        launchers = [handling(2, 1, "uv"), handling(3, 2, "pt_elastic"), ProcessRole(9, 1, "tee", reads_pipe=True)]
        ranks = [handling(4, 3, is_first_rank=True), handling(5, 3)]
        helpers = [handling(6, 4, "pt_data_worker", is_first_rank=True), handling(7, 4, "wandb-core")]
        self.assertEqual(first(*launchers, *ranks, *helpers), [4, 5])

    def test_a_rank_that_started_the_others_gets_it_with_them(self):
        self.assertEqual(first(handling(2, 1), handling(3, 2), handling(4, 3, is_fork=True)), [2, 3])

    def test_forked_ranks_get_it_when_their_parent_has_no_handler(self):
        self.assertEqual(first(ProcessRole(2, 1, "python"), handling(3, 2, is_fork=True)), [3])

    def test_the_loader_of_a_trainer_without_a_handler_is_not_taken_for_one(self):
        self.assertEqual(first(ProcessRole(2, 1, "python"), handling(3, 2, "pt_data_worker", is_fork=True)), [])

    def test_a_shell_with_a_trap_loses_only_its_foreground_command(self):
        shell = handling(2, 1, "run.sh", is_shell=True)
        children = [
            ProcessRole(3, 2, "sleep"),
            ProcessRole(4, 2, "python", in_background=True),
            ProcessRole(5, 2, "tee", reads_pipe=True),
        ]
        self.assertEqual(trapping_shells([SHELL, shell, *children]), [shell])
        self.assertEqual(foreground_commands([shell], children), children[:1])
