"""Download PASCAL VOC from its publishers, into $DETECTRON2_DATASETS or else ./datasets."""

import argparse
import hashlib
import os
import sys
import tarfile
import tempfile
import urllib.request
from pathlib import Path

SOURCE = "http://host.robots.ox.ac.uk/pascal/VOC"
ARCHIVES = {
    "2007": {
        "voc2007/VOCtrainval_06-Nov-2007.tar": "c52e279531787c972589f7e41ab4ae64",
        "voc2007/VOCtest_06-Nov-2007.tar": "b6e924de25625d8de591ea690078ad9f",
    },
    "2012": {"voc2012/VOCtrainval_11-May-2012.tar": "6cd6e144f989b92b3379bac3b3de84fd"},
}


def unpack(url: str, md5: str, folder: Path) -> None:
    print(f"Downloading {url}")
    with (
        tempfile.TemporaryFile(dir=folder) as file,
        urllib.request.urlopen(url, timeout=60) as reply,
    ):
        digest = hashlib.md5()
        while block := reply.read(1 << 20):
            digest.update(block)
            file.write(block)
        if digest.hexdigest() != md5:
            raise OSError(f"{url} arrived damaged")
        file.seek(0)
        with tarfile.open(fileobj=file) as archive:
            archive.extractall(folder, filter="data")


def download(year: str, root: Path, source: str) -> None:
    target = root / f"VOC{year}"
    if target.exists():
        print(f"{target} is there already.")
        return
    root.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".download", dir=root) as scratch:
        for name, md5 in ARCHIVES[year].items():
            unpack(f"{source}/{name}", md5, Path(scratch))
        Path(scratch, "VOCdevkit", target.name).rename(target)
    print(f"Wrote {target}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--years", nargs="+", choices=list(ARCHIVES), default=list(ARCHIVES))
    parser.add_argument("--source", default=SOURCE, help="a mirror of %(default)s")
    args = parser.parse_args()
    try:
        for year in args.years:
            download(
                year, Path(os.getenv("DETECTRON2_DATASETS", "datasets")).expanduser(), args.source
            )
    except OSError as error:
        sys.exit(f"error: {error}. Try again, or unpack VOC by hand as datasets/README.md shows.")


if __name__ == "__main__":
    main()
