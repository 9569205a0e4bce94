import signal
import unittest
from types import SimpleNamespace

from guest.workload.drivers import Driver, Drivers
from support import Clock


class Failures(unittest.TestCase):
    def failure(self, status, delay, handles_sigterm=False):
        """The verdict on a server that ends with `status`, `delay` seconds after its driver has succeeded."""
        clock = Clock(self)
        drivers = Drivers(SimpleNamespace(exits={1: 0, 2: status}))
        drivers.found[1] = Driver("driver.pid", ended_at=clock.now + 100)
        drivers.found[2] = Driver("server.pid", handles_sigterm, clock.now + 100 + delay)
        return drivers.failure()

    def test_an_error_status_is_a_failure(self):
        self.assertEqual(self.failure(3, 0), ("server.pid", 3))

    def test_a_server_that_is_stopped_as_its_driver_ends_has_not_failed(self):
        for status in (-signal.SIGTERM, 128 + signal.SIGTERM, -signal.SIGINT, -signal.SIGKILL):
            self.assertIsNone(self.failure(status, 0.1), status)

    def test_only_a_server_with_a_handler_may_take_long_to_stop(self):
        self.assertIsNone(self.failure(143, 20, handles_sigterm=True))
        self.assertEqual(self.failure(143, 20), ("server.pid", 143))

    def test_a_sigkill_long_before_the_driver_ended_is_a_failure(self):
        self.assertEqual(self.failure(-9, -50), ("server.pid", -9))
