"""Labels as each tool writes them are read rightly, or refused by name."""

import json
import shutil

import layouts
import pytest
from layouts import OBJECTS, photo, write
from test_readers import contents, edit

from starnet_d2 import InputError
from starnet_d2.data.catalog import load_split
from starnet_d2.data.readers import READERS, read_dataset
from starnet_d2.data.supports import read_supports
from starnet_d2.presets import LAYOUTS

LINE = "1 0.4 0.65 0.4 0.5"  # The dog of photo b.
BOX = [16, 20, 48, 45]
TURNED = [19.5, 16.5, 44.5, 48.5]  # By a right angle, about its centre.


def dataset(root, files, *photos):
    for name in photos or ["b.jpg"]:
        photo(root / name)
    for name, content in files.items():
        write(root / name, content if isinstance(content, str) else json.dumps(content))
    return root


def found(root):
    """Each part's objects."""
    return {
        part: [
            (own.classes[one["category_id"]], [round(v, 2) for v in one["bbox"]])
            for record in own.records
            for one in record["annotations"]
        ]
        for part, own in read_dataset(root).items()
    }


def coco(**annotation):
    return {
        "labels.json": {
            "images": [{"id": 1, "file_name": "b.jpg"}],
            "categories": [{"id": 1, "name": "dog"}],
            "annotations": [{"image_id": 1, "category_id": 1, **annotation}],
        }
    }


def voc(shape):
    return {"b.xml": f"<annotation><object><name>dog</name>{shape}</object></annotation>"}


def labelme(kind, points):
    return {"b.json": {"shapes": [{"label": "dog", "shape_type": kind, "points": points}]}}


def cvat(shape):
    return {"all.xml": f'<annotations><image name="b.jpg">{shape}</image></annotations>'}


def studio(*results):
    link = "/data/local-files/?d=my%20photos/b.jpg"
    return {"tasks.json": [{"annotations": [{"result": results}], "data": {"image": link}}]}


def yolo(line, settings=""):
    return {"b.txt": line, "data.yaml": f"names: [cat, dog]\n{settings}"}


PERCENT = {"x": 20, "y": 40, "width": 40, "height": 50}
ROTATION = "<name>rotation</name><value>90</value>"
CORNERS = "<bndbox><xmin>17</xmin><ymin>21</ymin><xmax>48</xmax><ymax>45</ymax></bndbox>"


@pytest.mark.parametrize(
    ("files", "box"),
    [
        (coco(bbox=[16, 20, 32, 25], attributes={"rotation": 90}), TURNED),
        (coco(bbox=[0.2, 0.4, 0.4, 0.5]), BOX),
        (coco(bbox=BOX, bbox_mode=0), BOX),
        (coco(bbox=[], segmentation=[[16, 30, 30, 20, 48, 45]]), BOX),
        (coco(segmentation={"size": [50, 80], "counts": [110, 5, 3885]}), [2, 10, 3, 15]),
        (voc(f"{CORNERS}<attributes><attribute>{ROTATION}</attribute></attributes>"), TURNED),
        (
            voc(
                "<robndbox><cx>32</cx><cy>32.5</cy><w>32</w><h>25</h>"
                "<angle>1.570796</angle></robndbox>"
            ),
            TURNED,
        ),
        (voc("<polygon><pt><x>16</x><y>20</y></pt><pt><x>48</x><y>45</y></pt></polygon>"), BOX),
        (labelme("circle", [[30, 25], [33, 29]]), [25, 20, 35, 30]),
        (labelme("polygon", [[16, 30], [30, 20], [48, 45]]), BOX),
        (cvat('<box label="dog" xtl="16" ytl="20" xbr="48" ybr="45" rotation="90"/>'), TURNED),
        (
            cvat('<ellipse label="dog" cx="30" cy="25" rx="5" ry="5" rotation="45"/>'),
            [25, 20, 35, 30],
        ),
        (cvat('<polygon label="dog" points="16,30;30,20;48,45"/>'), BOX),
        (cvat('<mask label="dog" rle="0, 800" left="16" top="20" width="32" height="25"/>'), BOX),
        (
            studio(
                {"id": "x", "type": "rectangle", "value": PERCENT},
                {"id": "x", "type": "labels", "value": {"labels": ["dog"]}},
            ),
            BOX,
        ),
        (
            studio(
                {
                    "type": "rectanglelabels",
                    "value": {
                        **PERCENT,
                        "x": 50,
                        "y": 10,
                        "rotation": 90,
                        "rectanglelabels": ["dog"],
                    },
                }
            ),
            [15, 5, 40, 37],
        ),
        (
            {
                "min.json": [
                    {
                        "image": "b.jpg",
                        "annotation_id": 1,
                        "label": [{**PERCENT, "rectanglelabels": ["dog"]}],
                    }
                ]
            },
            BOX,
        ),
        (yolo(f"{LINE} 0.3 0.5 2 0.9 0.9 1", "kpt_shape: [2, 3]"), BOX),
        (yolo(f"{LINE} 0.3 0.5 0.9 0.9", "kpt_shape: [2, 2]"), BOX),
        ({"b.txt": LINE, "classes.txt": "cat\ndog\n", "notes.json": {"categories": []}}, BOX),
        ({"saved/b.txt": LINE, "saved/classes.txt": "cat\ndog\n"}, BOX),
        ({"a.csv": "file,class,x1,y1,x2,y2\nb.jpg,dog,16,20,48,45"}, BOX),
        ({"a.csv": "file,class,left,top,width,height\nb.jpg,dog,16,20,32,25"}, BOX),
        (
            {
                "a.csv": "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name,image_width\n"
                "dog,16,20,32,25,b.jpg,80"
            },
            BOX,
        ),
        ({"a.csv": "file;class;x_center;y_center;w;h\nb.jpg;dog;0,4;0,65;0,4;0,5"}, BOX),
        ({"a.csv": "ImageID,LabelName,XMin,XMax,YMin,YMax\nb,dog,0.2,0.6,0.4,0.9"}, BOX),
        (
            {
                "a.csv": "filename,width,height,animal,xmin,ymin,xmax,ymax\n"
                "b.jpg,80,50,dog,16,20,48,45"
            },
            BOX,
        ),
    ],
)
def test_each_way_to_give_a_box(tmp_path, files, box):
    assert found(dataset(tmp_path, files)) == {"all": [("dog", box)]}


@pytest.mark.parametrize(
    ("files", "named"),
    [
        (coco(box2d=[1, 2, 3, 4]), "box2d"),
        (coco(bbox=[1, 2, 3, 4, 5]), "bbox"),
        (voc("<cuboid><x>1</x></cuboid>"), "cuboid"),
        (labelme("spline", [[1, 1], [9, 9]]), "spline"),
        (labelme("point", [[1, 1]]), "point"),
        (cvat('<cuboid label="dog"/>'), "cuboid"),
        ({"all.xml": "<annotations><track/></annotations>"}, "track"),
        (studio({"type": "brushlabels", "value": {}}), "brushlabels"),
        (yolo(f"{LINE} 0.3 0.5 2 0.9 0.9 2"), "kpt_shape"),
        (yolo(f"{LINE} 45"), "angle"),
        ({"a.csv": 'file,class,bbox\nb.jpg,dog,"[1, 2, 3, 4]"'}, "bbox"),
        ({"a.csv": "file,class,xmin,ymin,xmax\nb.jpg,dog,1,2,3"}, "xmin"),
        ({"a.csv": "file,class,x,y,w,h\nb.jpg,dog,0.4,0.65,0.4,0.5"}, "corner or a centre"),
        ({"a.csv": "file;class;xmin;ymin;xmax;ymax\nb.jpg;dog;1;2;1,234;9"}, "1,234"),
        ({"a.csv": "file,class,split\nb.jpg,dog,holdout"}, "holdout"),
        ({"a.csv": "file,class\nb.jpg,dog\nb.jpg,cat\nb.jpg,cat|dog"}, "several classes"),
        ({"a.csv": "b.jpg,16,20,48,45,dog"}, "filename,xmin,ymin,xmax,ymax,label"),
        ({"a.csv": "file,class\nframe_b0001.png,dog"}, "nearest name is b0001.jpg"),
    ],
)
def test_what_is_not_understood_is_refused_by_name(tmp_path, files, named):
    with pytest.raises(InputError, match=named):
        read_dataset(dataset(tmp_path, files, "b.jpg", "b0001.jpg"))


@pytest.mark.parametrize(
    "files", [{"day1/b.txt": LINE}, {"via.json": {"b.jpg77": {"filename": "b.jpg", "regions": []}}}]
)
def test_folders_are_no_classes_beside_label_files(tmp_path, files):
    dataset(tmp_path, files, "day1/b.jpg", "day2/c.jpg")
    for read in (read_dataset, read_supports):
        with pytest.raises(InputError, match="seems to hold labels.*--layout folders"):
            read(tmp_path)
    assert read_dataset(tmp_path, "folders")["all"].classes == ["day1", "day2"]


def test_supports_take_their_classes_from_label_files(tmp_path):
    layouts.labelme(tmp_path)
    assert [one.classes for one in read_supports(tmp_path)] == [["café cup", "dog"], ["dog"], []]


@pytest.mark.parametrize(
    ("folders", "settings"),
    [
        (
            ("images/train", "images/Validation"),
            {
                "d.yaml": "path: d:\\work\ntrain: .\\images\\train\\\n"
                "Validation: images/Validation\n"
                "names: [cat, dog]"
            },
        ),
        (("train/images", "valid/images"), {"data.yaml": "names:\n  0: cat\n  1: dog"}),
        (("obj_train_data", "obj_Validation_data"), {"obj.names": "cat\ndog"}),
        (
            ("one", "two"),
            {
                "obj.data": "classes = 2\ntrain = data/a.txt\nvalid = data/v.txt\n"
                "names = data/obj.names\nbackup = backup/",
                "obj.names": "cat\ndog",
                "a.txt": "data/one/b.jpg",
                "v.txt": "data/two/b.jpg",
            },
        ),
    ],
)
def test_yolo_parts_in_any_spelling(tmp_path, folders, settings):
    labels = {f"{folder.replace('images', 'labels')}/b.txt": LINE for folder in folders}
    dataset(tmp_path, labels | settings, *(f"{folder}/b.jpg" for folder in folders))
    assert found(tmp_path) == {"train": [("dog", BOX)], "val": [("dog", BOX)]}


def test_each_folder_of_labelimg_has_its_own_order_of_classes(tmp_path):
    files = {
        "x/b.txt": LINE,
        "x/classes.txt": "cat\ndog",
        "y/c.txt": LINE,
        "y/classes.txt": "dog\ncat",
    }
    assert found(dataset(tmp_path, files, "x/b.jpg", "y/c.jpg")) == {
        "all": [("dog", BOX), ("cat", BOX)]
    }


def test_a_trainers_runs_are_passed_over_and_a_label_file_with_no_photo_is_counted(
    tmp_path, warned
):
    layouts.yolo(tmp_path)
    runs = {"args.yaml": "names: x", "results.csv": "file,loss", "labels/b.txt": LINE}
    dataset(tmp_path / "runs/detect/train", runs)
    write(tmp_path / "train/labels/gone.txt", LINE)
    assert contents(tmp_path) == OBJECTS and "label files with no photo: 1" in warned[0]


def test_cvats_voc_lists_and_photos_in_no_part(tmp_path, warned):
    layouts.voc(tmp_path)
    lists = {"Train.txt": "a", "Validation.txt": "b", "dog_Train.txt": "a  1\nb -1"}
    dataset(tmp_path / "ImageSets/Main", lists)
    (tmp_path / "ImageSets/Main/b.jpg").unlink()
    assert found(tmp_path)["val"] == [("dog", BOX)] and "no list" in warned[0]
    write(tmp_path / "ImageSets/Main/default.txt", "empty")
    assert len(load_split(tmp_path).support.records) == 2
    shutil.move(tmp_path / "ImageSets/Main/default.txt", tmp_path / "ImageSets/Main/spare.txt")
    with pytest.raises(InputError, match="spare"):
        read_dataset(tmp_path)


def test_a_column_or_a_point_that_is_not_used_is_named(tmp_path, warned):
    read_dataset(dataset(tmp_path / "csv", {"a.csv": "file,class,notes\nb.jpg,dog,blurred"}))
    layouts.cvat(tmp_path / "cvat")
    edit(
        tmp_path / "cvat/annotations.xml", "</image>", '<points label="dog" points="1,1"/></image>'
    )
    assert contents(tmp_path / "cvat") == OBJECTS
    assert "'notes'" in warned[0] and "points" in warned[1]


def test_the_command_line_offers_every_layout():
    assert list(LAYOUTS) == list(READERS)


def test_an_empty_labelme_file_is_refused_and_not_passed_over(tmp_path):
    files = {**labelme("rectangle", [[1, 1], [9, 9]]), "c.json": ""}
    with pytest.raises(InputError, match="c.json is not valid LabelMe"):
        found(dataset(tmp_path, files, "b.jpg", "c.jpg"))
