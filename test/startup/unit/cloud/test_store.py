import base64
import hashlib
import json
import unittest
from unittest import mock

from guest.cloud import store
from guest.util.content import Content
from guest.util.net import BLOCK, NetError, Response
from guest.util.timing import Deadline
from support import Clock, patch


def stored(data):
    md5 = base64.b64encode(hashlib.md5(data).digest()).decode()
    return Response(200, {}, json.dumps({"md5Hash": md5, "size": len(data)}).encode())


class Uploads(unittest.TestCase):
    def put(self, data, *answers):
        """Returns the digest, and the Content-Range of each request."""
        Clock(self)
        patch(self, mock.patch.object(store.IDENTITY, "headers", return_value={}))
        ranges, answer = [], mock.Mock(side_effect=answers)

        def request(*_arguments, headers, body=b"", **_options):
            ranges.append(headers.get("Content-Range"))
            if not isinstance(body, bytes):
                list(body)
            return answer()

        patch(self, mock.patch.object(store, "request", request))
        return store.Store("bucket").put("name", Content(data), Deadline(60)), ranges

    def test_an_object_with_another_checksum_is_an_error(self):
        with self.assertRaisesRegex(NetError, "another checksum"):
            self.put(b"data", stored(b"date"))

    def test_an_upload_whose_reply_was_lost_is_not_sent_again(self):
        _, requests = self.put(b"data", NetError("gateway timeout", 504), stored(b"data"))
        self.assertEqual(len(requests), 2)

    def test_a_large_upload_goes_on_from_what_the_service_kept(self):
        data = bytes(range(256)) * (2 * BLOCK // 256) + b"end"
        kept = [Response(308, {"Range": f"bytes=0-{count * BLOCK - 1}"}, b"") for count in (1, 2)]
        digest, ranges = self.put(data, Response(200, {"Location": "session"}, b""), *kept, stored(data))
        parts = [(0, 2 * BLOCK), (BLOCK, 2 * BLOCK), (2 * BLOCK, len(data))]
        self.assertEqual(ranges[1:], [f"bytes {start}-{end - 1}/{len(data)}" for start, end in parts])
        self.assertEqual(digest.sha256, hashlib.sha256(data).hexdigest())
