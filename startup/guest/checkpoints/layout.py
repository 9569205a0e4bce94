"""Compares a save with the trainer's earlier ones, which show what a whole one looks like."""

from collections import defaultdict
from dataclasses import dataclass

from guest.checkpoints.formats import is_json, is_truncated
from guest.checkpoints.names import kind_of
from guest.record.item import Item

# Files by their path within the checkpoint folder.
Files = dict[str, Item]

# File times are only as fine as the kernel's tick.
TICK = 0.02
# Below this, a file's size says little about whether it is whole.
SMALL_FILE = 4096


@dataclass(frozen=True)
class Layout:
    """What one save wrote."""

    # By kind of file: how many there were, and the size of the smallest.
    counts: dict[str, int]
    sizes: dict[str, int]
    written_last: frozenset[str]
    seconds: float

    @staticmethod
    def of(files: Files) -> "Layout":
        sizes = defaultdict(list)
        for name, item in files.items():
            sizes[kind_of(name)].append(item.size)
        times = [item.modified_ns for item in files.values()]
        newest = max(times)
        return Layout(
            {kind: len(each) for kind, each in sizes.items()},
            {kind: min(each) for kind, each in sizes.items()},
            frozenset(name for name, item in files.items() if item.modified_ns == newest),
            (newest - min(times)) / 1e9,
        )

    def lacks(self, other: "Layout") -> list[str]:
        """The kinds of file of which `other` has more than this save."""
        return [kind for kind, count in other.counts.items() if self.counts.get(kind, 0) < count]


def latest_save(files: Files, pause: float) -> Files:
    """The files that were written after the last gap of `pause` seconds between writes.

    That leaves out older files, such as a configuration that was written at the start of training.
    """
    save: Files = {}
    later = None
    for name, item in sorted(files.items(), key=lambda pair: -pair[1].modified_ns):
        if later is not None and later - item.modified_ns > pause * 1e9:
            break
        save[name], later = item, item.modified_ns
    return save


@dataclass
class Comparison:
    """How a save compares with the earlier ones."""

    # It has all that an earlier save had, and nothing else.
    is_like_earlier: bool = False
    # A file that is smaller than it was then.
    smaller: str | None = None
    # A kind of file that it should have, and does not.
    absent: str | None = None
    damage: str | None = None
    # How long it took to write.
    seconds: float = 0


def compare(written: Files, earlier: list[Layout], *, is_new_checkpoint: bool) -> Comparison:
    """Compares the files just written with the layouts of earlier saves.

    A new numbered checkpoint must have all the files of some earlier one. Other files are compared only with the saves
    that had them.
    """
    layout = Layout.of(written)
    matched = [each for each in earlier if not layout.lacks(each)]
    sizes = {kind: size for each in matched for kind, size in each.sizes.items()}
    unmatched = layout.counts.keys() - sizes.keys()
    result = Comparison(is_like_earlier=not unmatched)
    for each in earlier:
        if each not in matched and (unmatched & each.counts.keys() or (is_new_checkpoint and not matched)):
            result.absent = layout.lacks(each)[0].rpartition("/")[2]
    for name, item in written.items():
        before = sizes.get(kind_of(name), 0)
        if is_truncated(item) or item.size == 0 < before or (before >= SMALL_FILE and item.size < before / 2):
            result.damage = f"{name} is cut short"
        # JSON that parses is whole. Other files vary by a few bytes from save to save.
        if not is_json(item) and item.size < before - min(before // 100, SMALL_FILE):
            result.is_like_earlier, result.smaller = False, name
    for each in matched:
        own = Layout.of({name: item for name, item in written.items() if kind_of(name) in each.counts})
        result.seconds = max(result.seconds, own.seconds)
        # A trainer that writes over the same names can leave the first files of one save and the last of another.
        if not is_new_checkpoint and not own.written_last & each.written_last and own.seconds > 2 * each.seconds + TICK:
            result.damage = "its files seem to be from two saves"
    return result
