import unittest

from guest.prepare.clone import without_ssh


class Submodules(unittest.TestCase):
    def test_an_ssh_address_becomes_one_that_needs_no_key(self):
        expected = {
            "git@own.invalid:a/b.git": "http://own.invalid:8080/a/b.git",
            "ssh://git@OWN.invalid:22/a/b": "http://own.invalid:8080/a/b",
            "git@other.invalid:a/b": "https://other.invalid/a/b",
            "https://other.invalid/a/b": "https://other.invalid/a/b",
            "../b.git": "../b.git",
        }
        self.assertEqual({url: without_ssh(url, "http://own.invalid:8080/a/a") for url in expected}, expected)
