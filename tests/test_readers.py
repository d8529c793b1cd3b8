import json
import re
import shutil
import unicodedata
from pathlib import Path

import layouts
import pytest
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.data.datasets import register_pascal_voc
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from layouts import OBJECTS, photo, write

from starnet_d2 import InputError, register_dataset
from starnet_d2.data.builtin import read_voc_split
from starnet_d2.data.catalog import load_split
from starnet_d2.data.readers import read_dataset
from starnet_d2.data.records import merge
from starnet_d2.folder import OutputFolder
from starnet_d2.output.labels import EXPORTERS, export


def contents(path, layout=None):
    dataset = merge(list(read_dataset(path, layout).values()))
    assert dataset.classes == ["café cup", "dog"]
    found = {}
    for record in dataset.records:
        assert (record["height"], record["width"]) == (layouts.HEIGHT, layouts.WIDTH)
        assert record["labels"] == sorted({one["category_id"] for one in record["annotations"]})
        found[Path(record["file_name"]).stem] = [
            (dataset.classes[one["category_id"]], tuple(round(v, 3) for v in one["bbox"]))
            for one in record["annotations"]
        ]
    return found


def label_files(root):
    return [path for path in sorted(root.rglob("*.*")) if path.suffix.lower() != ".jpg"]


def edit(path, old, new):
    text = path.read_text(encoding="utf-8")
    assert re.search(old, text)
    write(path, re.sub(old, new, text))


@pytest.mark.parametrize("writer", layouts.WRITERS)
def test_every_layout_gives_the_same_records_clean_or_as_windows_and_phones_save_it(
    tmp_path, writer
):
    writer(tmp_path)
    assert contents(tmp_path) == OBJECTS
    for path in label_files(tmp_path):
        text = unicodedata.normalize("NFD", path.read_text(encoding="utf-8"))
        path.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
        path.with_name(f"._{path.name}").write_bytes(b"\0\5\26\7")
    for path in list(tmp_path.rglob("*.jpg")):
        path.unlink()
        photo(path.with_suffix(".JPG"), turned=True)
    assert contents(tmp_path) == OBJECTS


def test_untidy_coco_reads_as_clean_and_what_is_dropped_is_counted_once(tmp_path, warned):
    content = layouts.coco_content()
    content["categories"] = [
        {"id": 0, "name": "things"},
        {"id": 90, "name": "dog "},
        {"id": 7, "name": "café cup"},
    ]
    for one in content["annotations"]:
        one["category_id"] = {1: 7, 2: 90}[one["category_id"]]
    content["annotations"][1]["bbox"] = [40.0, 10.0, 55.5, 70]
    content["annotations"].append({"image_id": 2, "category_id": 7, "bbox": [3, 3, 0, 9]})
    content["annotations"].append({"image_id": 1, "category_id": 90, "bbox": [300, 3, 9, 9]})
    content["images"][0].update(file_name="C:\\Users\\me\\images\\a.jpg", width=640, height=480)
    del content["images"][1]["width"], content["images"][1]["height"]
    layouts.photos(tmp_path / "images")
    write(tmp_path / "annotations" / "labels.json", json.dumps(content))
    assert contents(tmp_path / "annotations" / "labels.json") == OBJECTS
    assert len(warned) == 1 and "boxes without area: 1; boxes outside their photo: 1" in warned[0]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("<size>.*</size>", ""),
        ("<width>80", "<width>0"),
        ("<xmax>40<", "<xmax>40.0<"),
        ("a.jpg", r"C:\\photos\\old name.jpg"),
        (
            "</annotation>",
            "<object><name>dog</name><bndbox><xmin>5</xmin><ymin>5</ymin><xmax>5</xmax><ymax>5</ymax></bndbox></object></annotation>",
        ),
    ],
)
def test_untidy_xml_reads_as_clean(tmp_path, old, new):
    layouts.labelimg(tmp_path)
    edit(tmp_path / "a.xml", old, new)
    assert contents(tmp_path) == OBJECTS


def test_boxes_drawn_on_a_turned_photos_stored_pixels_are_turned_with_it(tmp_path):
    layouts.labelimg(tmp_path)
    photo(tmp_path / "b.jpg", turned=True)
    write(tmp_path / "b.xml", layouts.xml("b", [("dog", (20, 32, 45, 64))]))
    edit(tmp_path / "b.xml", "80</width><height>50", "50</width><height>80")
    assert contents(tmp_path) == OBJECTS


def test_yolo_polygons_become_boxes(tmp_path):
    layouts.yolo(tmp_path)
    write(tmp_path / "train/labels/b.txt", "1 0.2 0.5 0.4 0.4 0.6 0.7 0.3 0.9\n\n")
    write(
        tmp_path / "data.yaml",
        "path: /else/where\ntrain: train/images\nnames:\n  0: café cup\n  1: dog\n",
    )
    assert contents(tmp_path / "data.yaml") == OBJECTS


@pytest.mark.parametrize(
    "text",
    [
        "filename,label\na.jpg,café cup\nb.jpg,dog\n",
        "My labels, 2027;\n\nLabel;File name\ncafé cup;a.jpg\n;\ndog;b.jpg\n",
        'a.jpg\tcafé cup\n"photos\\b.jpg"\tdog',
        "file,label\na.jpg,café cup\x00\nb.jpg,dog\nb.jpg,DOG",
        "image,animal\na,café cup\nb,dog",
        "filename, café cup, dog\na.jpg, 1, 0\nb.jpg, 0, 1",
    ],
)
def test_csv_of_names_and_labels(tmp_path, text):
    layouts.photos(tmp_path / "photos")
    write(tmp_path / "labels.csv", text)
    dataset = read_dataset(tmp_path)["all"]
    assert dataset.classes == ["café cup", "dog"] and not dataset.has_boxes
    assert [record["labels"] for record in dataset.records] == [[0], [1]]


def test_class_folders_and_a_class_named_train(tmp_path):
    for name in (
        "flat/train/a.jpg",
        "flat/bus/a.jpg",
        "parts/train/bus/a.jpg",
        "parts/valid/bus/a.jpg",
    ):
        photo(tmp_path / name)
    assert read_dataset(tmp_path / "flat")["all"].classes == ["bus", "train"]
    assert {part: d.classes for part, d in read_dataset(tmp_path / "parts").items()} == {
        "train": ["bus"],
        "val": ["bus"],
    }


def test_parts_with_photos_of_one_name_keep_their_own(tmp_path):
    for part in ("train2017", "val2017"):
        layouts.photos(tmp_path / part)
        write(
            tmp_path / "annotations" / f"instances_{part}.json", json.dumps(layouts.coco_content())
        )
    register_dataset("two_parts", tmp_path)
    assert len(DatasetCatalog.get("two_parts")) == 6
    assert MetadataCatalog.get("two_parts_val").thing_classes == ["café cup", "dog"]
    for source in (tmp_path, "two_parts", "two_parts_val"):
        folders = [
            {Path(r["file_name"]).parent.name for r in d.records} for d in load_split(source)
        ]
        assert folders == [{"train2017"}, {"val2017"}]


@pytest.mark.parametrize("writer", [w for w in layouts.WRITERS if w is not layouts.yolo])
def test_labels_of_a_missing_photo_name_the_file(tmp_path, writer):
    writer(tmp_path)
    next(tmp_path.rglob("b.jpg")).unlink()
    with pytest.raises(InputError, match=r"\.(json|xml|txt|csv) names the photo 'b(\.jpg)?'"):
        read_dataset(tmp_path)


def test_two_layouts_are_named_and_one_can_be_chosen(tmp_path):
    layouts.labelimg(tmp_path)
    layouts.table(tmp_path)
    with pytest.raises(InputError, match=r"more than one layout.*a\.xml.*labels\.csv.*--layout"):
        read_dataset(tmp_path)
    assert contents(tmp_path, "voc") == contents(tmp_path / "labels.csv") == OBJECTS


def test_xml_entities_are_never_expanded(tmp_path):
    layouts.labelimg(tmp_path)
    write(
        tmp_path / "a.xml",
        '<!DOCTYPE a [<!ENTITY e "dog">]>' + layouts.xml("a", [("&e;", (1, 1, 9, 9))]),
    )
    with pytest.raises(InputError, match=r"a\.xml.*entities"):
        read_dataset(tmp_path)


@pytest.mark.parametrize("writer", layouts.WRITERS)
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(0, 9), st.floats(0, 1), st.integers(0, 12), st.binary(max_size=4))
def test_a_damaged_label_file_is_read_or_refused_clearly(
    tmp_path, writer, which, where, length, junk
):
    shutil.rmtree(tmp_path)
    writer(tmp_path)
    path = label_files(tmp_path)[which % len(label_files(tmp_path))]
    data = path.read_bytes()
    start = int(where * len(data))
    path.write_bytes(data[:start] + junk + data[start + length :])
    try:
        records = merge(list(read_dataset(tmp_path).values())).records
    except InputError as error:
        assert str(tmp_path) in str(error)
    else:
        boxes = [one["bbox"] for record in records for one in record["annotations"]]
        assert all(0 <= x0 < x1 <= 80 and 0 <= y0 < y1 <= 50 for x0, y0, x1, y1 in boxes)


CORNERS = st.tuples(*[st.integers(0, 24)] * 2, *[st.integers(2, 25)] * 2).map(
    lambda box: [box[0], box[1], box[0] + box[2], box[1] + box[3]]
)
NAMES = st.from_regex(r"[a-zé猫0-9<&'\"#:,-]([a-zé猫<&:]{0,3} ?[a-z0-9])?", fullmatch=True)


@pytest.mark.parametrize("layout", EXPORTERS)
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.lists(st.tuples(NAMES, CORNERS), max_size=3, unique_by=str), min_size=1, max_size=3)
)
def test_whatever_is_exported_reads_back(tmp_path, layout, photos):
    shutil.rmtree(tmp_path)
    photos = [[("first", [0, 0, layouts.WIDTH, layouts.HEIGHT])], *photos]
    classes, results = sorted({name for objects in photos for name, _ in objects}), []
    for number, objects in enumerate(photos):
        photo(file := tmp_path / f"{number}.jpg")
        found = [{"label": classes.index(name), "score": 1, "box": box} for name, box in objects]
        size = {"width": layouts.WIDTH, "height": layouts.HEIGHT}
        results.append({"file": str(file), **size, "detections": found})
    with OutputFolder(tmp_path / "out", []) as folder:
        export(layout, folder, classes, lambda: results)
    dataset = merge(list(read_dataset(tmp_path / "out" / layout).values()))
    assert photos == [
        [
            (dataset.classes[o["category_id"]], [round(v) for v in o["bbox"]])
            for o in r["annotations"]
        ]
        for r in sorted(dataset.records, key=lambda record: record["file_name"])
    ]


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    return tmp_path


def test_voc_splits_take_2012_where_present_and_hide_novel_labels_from_base(root):
    def add_year(year):
        folder = root / f"VOC{year}"
        photo(folder / "JPEGImages" / f"{year}.jpg")
        write(
            folder / "Annotations" / f"{year}.xml",
            layouts.xml(year, [("cow", (1, 1, 9, 9)), ("dog", (2, 2, 9, 9))]),
        )
        write(folder / "ImageSets/Main/trainval.txt", f"{year}\n")

    with pytest.raises(InputError, match=r"VOC2007.*download_voc.*DETECTRON2_DATASETS"):
        load_split("voc_trainval_base1")
    add_year(2007)
    assert len(load_split("voc_trainval_base1").test.records) == 1
    add_year(2012)
    base = load_split("voc_trainval_base1").test
    assert len(base.classes) == 15
    assert [[base.classes[label] for label in r["labels"]] for r in base.records] == [["dog"]] * 2
    assert load_split("voc_trainval_all3").test.classes[15:] == [
        "boat",
        "cat",
        "motorbike",
        "sheep",
        "sofa",
    ]
    register_pascal_voc("as_detectron2_does", str(root / "VOC2007"), "trainval", 2007)
    assert len(load_split("as_detectron2_does").test.classes) == 20
    read_voc_split.cache_clear()


def test_cub_splits_by_species(root):
    names = [f"00{n}.Bird_{n}/photo{n}.jpg" for n in range(1, 5)]
    for name in names:
        photo(root / "CUB_200_2011/images" / name)
    write(
        root / "CUB_200_2011/images.txt", "\n".join(f"{n} {name}" for n, name in enumerate(names))
    )
    write(
        root / "CUB_200_2011/bounding_boxes.txt",
        "\n".join(f"{n} 1.0 2.0 10.0 20.0" for n in range(4)),
    )
    parts = [load_split(f"cub_{part}").test for part in ("train", "val", "test")]
    assert [part.classes for part in parts] == [
        ["001.Bird_1", "003.Bird_3"],
        ["002.Bird_2"],
        ["004.Bird_4"],
    ]
    assert parts[2].records[0]["annotations"][0]["bbox"] == [1, 2, 11, 22]


def test_imagenet_loc_follows_its_class_lists_and_can_leave_out_vocs_classes(root):
    folder = root / "imagenet_loc"
    words = {
        "n02119789": "kit fox, Vulpes macrotis",
        "n02100735": "English setter",
        "n02326432": "hare",
        "n04": "jug",
    }
    for synset in words:
        photo(folder / f"ILSVRC/Data/CLS-LOC/train/{synset}/{synset}_1.JPEG")
        write(
            folder / f"ILSVRC/Annotations/CLS-LOC/train/{synset}/{synset}_1.xml",
            layouts.xml("%s", [(synset, (1, 1, 9, 9))]),
        )
    write(folder / "LOC_synset_mapping.txt", "\n".join(map(" ".join, words.items())))
    write(folder / "inloc_first101_categories_sn.txt", "kit fox, Vulpes macrotis\nEnglish setter")
    write(folder / "in_domain_categories_sn.txt", "hare")
    assert load_split("imagenet_loc_fs_train").test.classes == [
        "n02100735 English setter",
        "n02119789 kit fox",
    ]
    assert load_split("imagenet_loc_fs_train_without_voc").test.classes == ["n02119789 kit fox"]
    assert load_split("imagenet_loc_fs_test").test.has_boxes


def test_few_shot_coco_makes_vocs_classes_novel(root):
    layouts.photos(root / "coco/val2014")
    for name in ("5k", "trainvalno5k"):
        write(root / f"cocosplit/datasplit/{name}.json", json.dumps(layouts.coco_content()))
    assert load_split("coco_fewshot_trainval_base").test.classes == ["café cup"]
    assert load_split("coco_fewshot_test_all").test.classes[1:4] == ["person", "bicycle", "car"]
    novel = load_split("coco_fewshot_test_novel")
    assert len(novel.test.classes) == 20 and novel.support.name == "coco_fewshot_trainval_novel"
