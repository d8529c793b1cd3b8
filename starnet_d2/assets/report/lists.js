// The lists of photos and supports, and the filters, which the page's address keeps.
const FILTERS = ["score", "class", "show", "order"];
const SIZES = { photos: 60, supports: 20 };
const firsts = { photos: 0, supports: 0 };
const counted = (count, one, many) => `${count} ${count === 1 ? one : many}`;
const wanted = (name) => $("#class").value === "" || data.classes[$("#class").value] === name;

// A photo is worth checking by how near to the threshold its best boxes are.
const doubt = (photo) => photo.detections.slice(0, 20)
  .reduce((sum, { score }) => sum + Math.max(0, 1 - 4 * Math.abs(score - data.min_score)), 0);
const byDoubt = data.photos.map((photo) => [doubt(photo), photo])
  .sort((a, b) => b[0] - a[0]).map(([, photo]) => photo);
let listed = [];

function figure(photo, among, keeps = () => true) {
  const all = itemsOf(photo, Number($("#score").value));
  const items = all.filter(keeps);
  const picture = frame(photo, items);
  picture.style.maxWidth = `${(26 * photo.width) / photo.height}rem`;
  const note = edits[keyOf(photo)]?.checked ? " (checked)" : photo.doubtful ? " (doubtful)" : "";
  const caption = make("figcaption", {}, make("button", {}, photo.file + note));
  const onclick = ({ target }) => openEditor(photo, among, all.indexOf(items[target.dataset.index]));
  return make("figure", { onclick, photo }, picture, caption);
}

function paged(id, items, draw) {
  const size = SIZES[id];
  const pages = Math.ceil(items.length / size);
  const page = Math.max(0, Math.min(Math.floor(firsts[id] / size), pages - 1));
  const turn = (text, to) => make("button", { disabled: to < 0 || to >= pages, onclick() {
    firsts[id] = to * size;
    remember();
    paged(id, items, draw);
    $(`#${id}`).scrollIntoView();
  } }, text);
  $(`#${id}`).replaceChildren(...items.slice(page * size, (page + 1) * size).flatMap(draw));
  const controls = [turn("Previous", page - 1), ` ${page + 1} of ${pages} `, turn("Next", page + 1)];
  $(`#${id}-pager`).replaceChildren(...(pages > 1 ? controls : []));
  spreadLabels($(`#${id}`));
}

function draw() {
  const least = Number($("#score").value);
  const show = $("#show").value;
  const keeps = ({ name, state }) => wanted(name) && (!(show in VERDICTS) || state === show);
  const counts = new Map(data.photos.map((photo) => [photo, itemsOf(photo, least)
    .filter((one) => keeps(one) && one.state !== "rejected" && (one.state !== "missed" || show === "missed")).length]));
  const tests = { "": () => true, empty: (photo) => !counts.get(photo), edited: (photo) => edits[keyOf(photo)] };
  const order = $("#order").value ? data.photos : byDoubt;
  // The photo at the top of the window stays there, or else the next one that is still listed.
  const top = [...$("#photos").children].find((one) => one.getBoundingClientRect().bottom > 0);
  const before = top?.getBoundingClientRect().top;
  listed = order.filter(tests[show] ?? ((photo) => counts.get(photo)));
  const kept = new Set(listed);
  const anchor = top && order.slice(order.indexOf(top.photo)).find((photo) => kept.has(photo));
  if (anchor && (firsts.photos || before < 0)) firsts.photos = listed.indexOf(anchor);
  paged("photos", listed, (photo) => figure(photo, listed, keeps));
  const now = [...$("#photos").children].find((one) => one.photo === anchor);
  if (now && before < 0) scrollBy(0, now.getBoundingClientRect().top - before);

  const boxes = [...counts.values()].reduce((sum, count) => sum + count, 0);
  const boxed = [...counts.values()].filter(Boolean).length;
  $("#threshold").value = least.toFixed(2);
  $("#count").textContent =
    `${counted(boxes, "box", "boxes")} in ${boxed} of ${counted(data.photos.length, "photo", "photos")}`;
  $("#save").disabled = !corrected().length;
  paged("supports", [...data.classes.keys()].filter((label) => wanted(data.classes[label])), (label) => [
    make("h3", {}, data.classes[label]),
    make("p", { className: "warning" }, data.warnings[label] ?? ""),
    make("div", { className: "grid" }, ...data.supports[label].map((one) => figure(one, data.supports.flat()))),
  ]);
}

function remember() {
  const values = Object.fromEntries(FILTERS.map((id) => [id, $(`#${id}`).value]));
  history.replaceState(null, "", `#${new URLSearchParams({ ...values, first: firsts.photos })}`);
}

function recall() {
  const values = new URLSearchParams(location.hash.slice(1));
  FILTERS.filter((id) => values.has(id)).forEach((id) => { $(`#${id}`).value = values.get(id); });
  firsts.photos = Number(values.get("first")) || 0;
  draw();
}

$("#notes").append(...data.notes.map((note) => make("p", {}, note)));
$("#tables").append(...data.tables.map((rows) => make("div", { className: "wide" }, make("table", {},
  ...rows.map((row, index) => make("tr", {}, ...row.map((cell) => make(index ? "td" : "th", {}, cell))))))));
if (data.plot) $("#tables").append(make("img", { id: "plot", src: data.plot, alt: "Precision against recall" }));
if (data.photos.some((photo) => photo.truth)) {
  $("#show").append(...Object.keys(VERDICTS).map((verdict) => new Option(`with a ${verdict} box`, verdict)));
}
$("#class").append(...data.classes.map((name, label) => new Option(name, label)));
Object.assign($("#score"), { min: data.lowest_score, value: data.min_score });
FILTERS.forEach((id) => { $(`#${id}`).oninput = $(`#${id}`).onchange = () => { draw(); remember(); }; });
$("#to-supports").onclick = (event) => {
  event.preventDefault();
  history.pushState(null, "", location.href);
  $("#examples").scrollIntoView();
};
$("#editor").onclose = draw;
onresize = () => spreadLabels(document);
recall();
