// The user's corrections: kept in the browser, undone step by step, and saved as COCO.
const STORE = `starnet_d2 ${location.pathname}`;
const keyOf = (photo) => `${photo.copy} ${photo.file}`;
const undone = [];
let edits = {};
try {
  edits = JSON.parse(localStorage.getItem(STORE)) ?? {};
} catch { /* A browser may keep nothing for a local file. */ }

function iou(a, b) {
  const area = ([x0, y0, x1, y1]) => Math.max(x1 - x0, 0) * Math.max(y1 - y0, 0);
  const shared = area(a.map((value, n) => (n < 2 ? Math.max : Math.min)(value, b[n])));
  return shared / (area(a) + area(b) - shared);
}

// The user's boxes, and then those of the model that they have not dealt with.
function itemsOf(photo, least) {
  const { boxes = [], checked = false } = edits[keyOf(photo)] ?? {};
  const dealtWith = (one) => boxes.some(({ origin }) => origin && iou(origin, one.box) > 0.9);
  const found = checked ? [] : photo.detections.filter((one) => !(one.score < least) && !dealtWith(one));
  const missed = (photo.truth ?? []).filter(({ score }) => !checked && !(score >= least));
  return [
    ...boxes,
    ...found.map((one) => ({ ...one, name: data.classes[one.label], state: one.verdict })),
    ...missed.filter((one) => !dealtWith(one))
      .map(({ label, box }) => ({ name: data.classes[label], box, state: "missed" })),
  ];
}

function keep() {
  try {
    localStorage.setItem(STORE, JSON.stringify(edits));
  } catch {
    onbeforeunload = (event) => event.preventDefault();
  }
}

function change(photo, how) {
  const key = keyOf(photo);
  undone.push([photo, structuredClone(edits[key])]);
  how(edits[key] ??= { boxes: [], checked: false });
  keep();
}

// Make an item the user's, with these changes. Returns its place among the photo's items.
function settle(own, item, changes) {
  if (!own.boxes.includes(item)) {
    item = { name: item.name, box: item.box, origin: item.box, state: "accepted" };
    own.boxes.push(item);
  }
  return own.boxes.indexOf(Object.assign(item, changes));
}

function undo() {
  const [photo, before] = undone.pop() ?? [];
  if (!photo) return undefined;
  if (before) edits[keyOf(photo)] = before;
  else delete edits[keyOf(photo)];
  keep();
  return photo;
}

function corrected() {
  const photos = [...data.photos, ...data.supports.flat()].filter((photo) => edits[keyOf(photo)]);
  return [...new Map(photos.map((photo) => [keyOf(photo), photo])).values()]
    .filter((photo) => edits[keyOf(photo)].checked || edits[keyOf(photo)].boxes.length);
}

function asCoco() {
  const names = [...data.classes];
  const sized = ([x0, y0, x1, y1]) => [x0, y0, x1 - x0, y1 - y0].map((v) => Math.round(100 * v) / 100);
  const annotations = [];
  const images = corrected().map((photo, index) => {
    const { boxes, checked } = edits[keyOf(photo)];
    for (const { name, box } of boxes.filter(({ state }) => state === "accepted")) {
      if (!names.includes(name)) names.push(name);
      const bbox = sized(box);
      annotations.push({ id: annotations.length + 1, image_id: index + 1, bbox, segmentation: [],
        category_id: names.indexOf(name) + 1, area: bbox[2] * bbox[3], iscrowd: 0 });
    }
    const rejected = boxes.filter(({ state }) => state === "rejected").map(({ box }) => sized(box));
    const { file, width, height, copy, support } = photo;
    return { id: index + 1, file_name: file, width, height, checked, rejected, copy, support };
  });
  const categories = names.map((name, index) => ({ id: index + 1, name }));
  return { info: { description: data.corrections }, licenses: [], categories, images, annotations };
}

$("#save").onclick = () => {
  const file = new Blob([JSON.stringify(asCoco(), null, 1)], { type: "application/json" });
  make("a", { href: URL.createObjectURL(file), download: "labels.json" }).click();
};
