import json
import unittest

from guest.util.masking import mask, secret_parts
from support import hide

BODY = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASCmadeUP+madeUP/0123456789"
PEM = f"-----BEGIN PRIVATE KEY-----\n{BODY}\n-----END PRIVATE KEY-----\n"


class SecretParts(unittest.TestCase):
    def test_of_a_service_accounts_key_only_the_key_is_secret(self):
        key = {
            "type": "service_account",
            "project_id": "my-research-project-2026",
            "private_key": PEM,
            "token_uri": "https://oauth2.example.invalid/token",
        }
        for text in (json.dumps(key), json.dumps(key, indent=2)):
            self.assertEqual(set(secret_parts(text)), {PEM, BODY})

    def test_of_a_pem_key_the_body_is_secret_and_its_frame_is_not(self):
        self.assertEqual(list(secret_parts(PEM)), [BODY])

    def test_of_a_configuration_file_the_values_with_secret_names_are(self):
        files = {
            "[default]\nregion = europe-west4-long-name\naws_secret_access_key = made/up+value\n": "made/up+value",
            "machine example.invalid\n  login researcher-one\n  password made-up-value\n": "made-up-value",
            "users:\r\n- name: researcher-one\r\n  token: 'made-up-value'\r\n": "made-up-value",
        }
        for text, part in files.items():
            self.assertEqual(list(secret_parts(text)), [part])


class Masks(unittest.TestCase):
    def test_a_secret_is_masked_as_json_and_urls_spell_it_with_no_change_of_length(self):
        hide(self, 'made/up "value"')
        for spelling in (b'made/up "value"', rb"made/up \"value\"", b"made%2Fup%20%22value%22"):
            self.assertEqual(mask(b"<" + spelling + b">"), b"<" + b"*" * len(spelling) + b">")
