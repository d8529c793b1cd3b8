"""One small dataset, written in each layout."""

import json

from PIL import Image

WIDTH, HEIGHT = 80, 50
OBJECTS = {
    "a": [("café cup", (8, 5, 40, 25)), ("dog", (40, 10, 80, 50))],
    "b": [("dog", (16, 20, 48, 45))],
    "empty": [],
}


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")


def photo(path, turned=False):
    path.parent.mkdir(parents=True, exist_ok=True)
    exif = Image.Exif()
    exif[0x0112] = 6 if turned else 1
    Image.new("RGB", (HEIGHT, WIDTH) if turned else (WIDTH, HEIGHT)).save(path, "JPEG", exif=exif)


def photos(folder):
    for stem in OBJECTS:
        photo(folder / f"{stem}.jpg")


def coco_content():
    found = [(n, *one) for n, objects in enumerate(OBJECTS.values()) for one in objects]
    return {
        "categories": [{"id": 1, "name": "café cup"}, {"id": 2, "name": "dog"}],
        "images": [
            {"id": n, "file_name": f"{stem}.jpg", "width": WIDTH, "height": HEIGHT}
            for n, stem in enumerate(OBJECTS)
        ],
        "annotations": [
            {"image_id": n, "category_id": 1 + (name == "dog"), "bbox": [x0, y0, x1 - x0, y1 - y0]}
            for n, name, (x0, y0, x1, y1) in found
        ],
    }


def coco(root):
    photos(root / "images")
    write(root / "annotations" / "instances.json", json.dumps(coco_content()))


def xml(stem, objects):
    parts = "".join(
        f"<object><name>{name}</name><bndbox><xmin>{x0 + 1}</xmin><ymin>{y0 + 1}</ymin>"
        f"<xmax>{x1}</xmax><ymax>{y1}</ymax></bndbox></object>"
        for name, (x0, y0, x1, y1) in objects
    )
    size = f"<size><width>{WIDTH}</width><height>{HEIGHT}</height></size>"
    return f"<annotation><filename>{stem}.jpg</filename>{size}{parts}</annotation>"


def voc(root, photo_folder="JPEGImages", xml_folder="Annotations"):
    photos(root / photo_folder)
    for stem, objects in OBJECTS.items():
        write(root / xml_folder / f"{stem}.xml", xml(stem, objects))


def labelimg(root):
    voc(root, "", "")


def yolo(root):
    photos(root / "train" / "images")
    write(
        root / "data.yaml", "train: ../train/images\nval: ../valid/images\nnames: [café cup, dog]\n"
    )
    for stem in ("a", "b"):
        lines = [
            f"{int(name == 'dog')} {(x0 + x1) / 2 / WIDTH} {(y0 + y1) / 2 / HEIGHT} "
            f"{(x1 - x0) / WIDTH} {(y1 - y0) / HEIGHT}\n"
            for name, (x0, y0, x1, y1) in OBJECTS[stem]
        ]
        write(root / "train" / "labels" / f"{stem}.txt", "".join(lines))


def table(root):
    photos(root)
    rows = [
        f"{s}.jpg,{name},{','.join(map(str, box))}" for s in OBJECTS for name, box in OBJECTS[s]
    ]
    write(
        root / "labels.csv",
        "\n".join(["filename,class,xmin,ymin,xmax,ymax", *rows, "empty.jpg,,,,,"]),
    )


def labelme(root):
    photos(root / "monday")
    for stem, objects in OBJECTS.items():
        shapes = [
            {"label": name, "points": [box[2:], box[:2]], "shape_type": "rectangle"}
            for name, box in objects
        ]
        content = {"flags": {"dog": False}, "shapes": shapes, "imagePath": f"{stem}.jpg"}
        write(root / "monday" / f"{stem}.json", json.dumps(content, ensure_ascii=False))


def cvat(root):
    photos(root / "images")
    box = '<box label="{}" xtl="{}" ytl="{}" xbr="{}" ybr="{}" occluded="0"/>'
    images = (
        f'<image name="{stem}.jpg" width="{WIDTH}" height="{HEIGHT}">'
        + "".join(box.format(name, *corners) for name, corners in objects)
        + "</image>"
        for stem, objects in OBJECTS.items()
    )
    write(root / "annotations.xml", f"<annotations><meta/>{''.join(images)}</annotations>")


def label_studio(root):
    def result(name, box):
        x0, y0, x1, y1 = (100 * v / side for v, side in zip(box, (WIDTH, HEIGHT) * 2))
        value = {"x": x0, "y": y0, "width": x1 - x0, "height": y1 - y0, "rotation": 0}
        return {"type": "rectanglelabels", "value": {**value, "rectanglelabels": [name]}}

    photos(root / "images")
    tasks = [
        {
            "annotations": [{"result": [result(*one) for one in objects]}],
            "data": {"image": f"/data/upload/1/0f3a9c2e-{stem}.jpg"},
        }
        for stem, objects in OBJECTS.items()
    ]
    write(root / "project-1.json", json.dumps(tasks, ensure_ascii=False))


WRITERS = [coco, voc, labelimg, yolo, table, labelme, cvat, label_studio]
