import unittest

from guest.peers.lost_peer import has_only_lost_peer

GLOO = b"[rank0]: RuntimeError: [gloo/transport/tcp/pair.cc:547] Connection closed by peer [10.0.0.3]:4711\n"
NCCL = b"torch.distributed.DistBackendError: NCCL error: remote process exited or there was a network error\n"
SUMMARY = b"torch.distributed.elastic.multiprocessing.errors.ChildFailedError: \n  exitcode  : 1 (pid: 7)\n"


class LostPeer(unittest.TestCase):
    def test_a_log_with_only_connection_errors_is_a_consequence(self):
        for log in (GLOO, NCCL, GLOO + SUMMARY):
            self.assertTrue(has_only_lost_peer(log), log)

    def test_any_other_error_makes_the_node_a_cause(self):
        others = (b"[rank9]: torch.OutOfMemoryError: CUDA out of memory\n", b"  exitcode  : -9 (pid: 7)\n")
        for log in (b"", SUMMARY, *(other + GLOO + SUMMARY for other in others)):
            self.assertFalse(has_only_lost_peer(log), log)
