"""ImageNet-LOC's training set, split by class as the LOC-FS benchmark's lists say."""

import os
from pathlib import Path

from ...errors import InputError
from .collector import Collector
from .tree import Tree, read_lines
from .voc import read_xml

#: The benchmark's class lists, by the names that its authors gave them.
CLASS_LISTS = {
    "train": "inloc_first101_categories_sn.txt",
    "val": "validation_categories_sn.txt",
    "test": "in_domain_categories_sn.txt",
}
SYNSETS = "LOC_synset_mapping.txt"


def find(tree: Tree) -> list[str]:
    folder = os.path.join("Annotations", "CLS-LOC", "train", "")
    return [file for file in tree.ending(".xml") if folder in file]


def _named(tree: Tree, name: str) -> str | None:
    return next(iter(tree.ending(os.sep + name.lower())), None)


def read(tree: Tree, sources: list[str], collector: Collector) -> None:
    mapping = _named(tree, SYNSETS)
    words = dict(line.partition(" ")[::2] for line in read_lines(mapping)) if mapping else {}
    present = {Path(xml).parent.name for xml in sources}
    # "crane" is a bird and a machine. The benchmark is of animals, whose synsets come first.
    synsets = {name: synset for synset, name in sorted(words.items(), reverse=True)}
    parts = {}
    for part, name in CLASS_LISTS.items():
        class_list = _named(tree, name)
        for line in read_lines(class_list) if class_list else []:
            if synsets.get(line, line) not in present:
                raise InputError(
                    f"{class_list} lists the class {line!r}, which has no labels below "
                    f"{tree.root}. Check that {SYNSETS} is there and that the set is complete."
                )
            parts[synsets.get(line, line)] = part
    for xml in sources:
        synset = Path(xml).parent.name
        if parts and synset not in parts:
            continue
        _, size, things = read_xml(xml)
        name = f"{synset} {words.get(synset, '').partition(',')[0]}".strip()
        things = [thing._replace(name=name) for thing in things]
        photo = tree.photo(Path(xml).stem, xml)
        collector.add(parts.get(synset, "all"), photo, things, size)
