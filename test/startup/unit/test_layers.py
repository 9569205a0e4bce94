import ast
import unittest
from pathlib import Path

import guest

# Each may import only from itself and from those before it.
LAYERS = [
    "contract",
    "config",
    "util",
    "cloud",
    "download",
    "machine",
    "peers",
    "record",
    "environment",
    "evidence",
    "reporting",
    "checkpoints",
    "prepare",
    "workload",
    "saving",
    "supervisor",
    "__main__",
    "__init__",
]


class Imports(unittest.TestCase):
    def test_subpackages_import_in_one_direction(self):
        root = Path(guest.__file__).parent
        for file in root.rglob("*.py"):
            own = file.relative_to(root).parts[0].removesuffix(".py")
            allowed = LAYERS[: LAYERS.index(own) + 1]
            for node in ast.walk(ast.parse(file.read_text())):
                if isinstance(node, ast.ImportFrom):
                    self.assertEqual(node.level, 0, f"{file} has a relative import")
                    parts = f"{node.module}.{node.names[0].name}".split(".")
                    if parts[0] == "guest":
                        self.assertIn(parts[1], allowed, file)
