"""Reads metrics from the trainer_state.json that Transformers writes into each checkpoint."""

import os
import re
from collections import deque
from contextlib import suppress
from itertools import islice
from pathlib import Path

from guest.config import Config
from guest.environment import paths
from guest.evidence.baseline import Baseline
from guest.evidence.exclusions import default_rule
from guest.reporting.metric_lines import MetricTable
from guest.util.content import opened
from guest.util.timing import Deadline

NAME = "trainer_state.json"
# The search is repeated while the workload runs, so it must stay cheap among a million outputs.
MOST_FOLDERS = 2_000
MOST_ENTRIES_IN_FOLDER = 1_000
# A state with a million entries would take gigabytes to parse whole, so only those at its end are read.
TAIL_BYTES = 16 << 20
# The entries of `log_history` are the objects that hold no other, and have the key "step".
ENTRY = re.compile(rb"\{[^{}]*\}")


class TrainerState:
    def __init__(self, config: Config, baseline: Baseline) -> None:
        self._config = config
        self._baseline = baseline
        self._version: tuple[int, Path] | None = None
        self.table = MetricTable()

    def _find(self, deadline: Deadline) -> list[tuple[int, Path]]:
        """Those that the workload wrote or resumed from, with their times. The nearest folders are searched first."""
        config, found = self._config, []
        named = [paths.locate(config, given) for given in filter(None, [config.checkpoint_dir, *config.outputs])]
        folders = deque([*named, config.root])
        for _ in range(MOST_FOLDERS):
            if not folders or deadline.passed():
                break
            folder = folders.popleft()
            # Most folders have no such file, and the workload may remove one at any moment.
            with suppress(OSError):
                stat = (folder / NAME).lstat()
                # The baseline lacks what is behind a link, such as an input, so there only the time tells.
                if stat.st_ctime_ns >= self._baseline.taken_ns and self._baseline.is_changed(folder / NAME, stat):
                    found.append((stat.st_mtime_ns, folder / NAME))
            with suppress(OSError), os.scandir(folder) as entries:
                inner = (Path(each.path) for each in islice(entries, MOST_ENTRIES_IN_FOLDER) if each.is_dir())
                if len(folders) < MOST_FOLDERS:
                    folders.extend(each for each in inner if not default_rule(each, True))
        return found

    def read(self, deadline: Deadline) -> None:
        """Takes the newest that is whole."""
        for version in sorted(self._find(deadline), reverse=True):
            if version == self._version:
                return
            with opened(version[1], tail=TAIL_BYTES) as content:
                data = content.read(0, content.size)
            if data.rstrip().endswith(b"}") and data.rfind(b"]") > data.rfind(b'"step"'):
                table = MetricTable()
                for entry in ENTRY.findall(data):
                    if b'"step"' in entry:
                        table.add(entry.decode(errors="replace"))
                self.table, self._version = table, version
                return
