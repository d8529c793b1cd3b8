// One photo, enlarged: its evidence, and correcting it by mouse and keyboard.
const editor = { photo: null, among: [], chosen: -1, zoom: 1, name: data.classes[0] };
const editorItems = () => itemsOf(editor.photo, Number($("#score").value));

function drawEditor() {
  const { photo } = editor;
  const items = editorItems();
  const item = items[editor.chosen];
  const picture = frame(photo, items);
  picture.style.width = `calc(${editor.zoom} * min(100%, ${(69 * photo.width) / photo.height}vh))`;
  if (item) {
    const above = 2 * items.length + 1;
    picture.querySelector(`.box[data-index="${editor.chosen}"]`).classList.add("chosen");
    if (item.evidence) picture.append(heatmap(item.evidence, photo));
    for (const corner of [[0, 1], [2, 1], [0, 3], [2, 3]]) {
      const handle = place(make("div", { className: "handle" }), corner.map((n) => item.box[n]), photo);
      Object.assign(handle.dataset, { index: editor.chosen, corner });
      handle.style.zIndex = above;
      picture.append(handle);
    }
    editor.name = item.name;
  }
  $("#stage").replaceChildren(picture);
  $("#editor h3").textContent = item ? `${title(item)}, in ${photo.file}` : photo.file;
  $("#name").value = editor.name;
  $("#checked").checked = Boolean(edits[keyOf(photo)]?.checked);
  spreadLabels($("#stage"));
}

function openEditor(photo, among, chosen = -1) {
  Object.assign(editor, { photo, among, chosen, zoom: 1 });
  if (!$("#editor").open) $("#editor").showModal();
  drawEditor();
  $("#stage").focus();
}

function tidy([x0, y0, x1, y1]) {
  const sides = [editor.photo.width, editor.photo.height];
  return [Math.min(x0, x1), Math.min(y0, y1), Math.max(x0, x1), Math.max(y0, y1)]
    .map((value, n) => Math.min(Math.max(value, 0), sides[n % 2]));
}

function amend(changes, item = editorItems()[editor.chosen]) {
  const box = changes.box ?? item?.box;
  if (!item || box[2] - box[0] < 1 || box[3] - box[1] < 1) return;
  change(editor.photo, (own) => { editor.chosen = settle(own, item, { state: "accepted", ...changes }); });
}

const addBox = (box) => amend({ box, origin: null }, { name: editor.name, box });

function toggleChecked() {
  const items = editorItems();
  change(editor.photo, (own) => {
    own.checked = !own.checked;
    items.filter(() => own.checked).forEach((item) => settle(own, item, {}));
  });
}

function nudge(dx, dy, resize) {
  const item = editorItems()[editor.chosen];
  const step = Math.max(1, editor.photo.width / 300 / editor.zoom);
  const moved = (value, n) => value + (resize && n < 2 ? 0 : step * [dx, dy][n % 2]);
  if (item) amend({ box: tidy(item.box.map(moved)) });
}

function press(key, shift) {
  const { photo, among } = editor;
  const count = editorItems().length;
  const turn = (by) => openEditor(among[among.indexOf(photo) + by] ?? photo, among);
  const actions = {
    a: () => amend({}),
    x: () => amend({ state: "rejected" }),
    delete: () => amend({ state: "rejected" }),
    n: () => addBox([0.4, 0.4, 0.6, 0.6].map((share, n) => share * [photo.width, photo.height][n % 2])),
    c: toggleChecked,
    l: () => $("#name").select(),
    z: () => Object.assign(editor, { photo: undo() ?? photo, chosen: -1 }),
    j: () => turn(1),
    k: () => turn(-1),
    "+": () => { editor.zoom = Math.min(8, editor.zoom * 2); },
    "-": () => { editor.zoom = Math.max(1, editor.zoom / 2); },
    "]": () => { editor.chosen = count ? (editor.chosen + 1) % count : -1; },
    "[": () => { editor.chosen = (editor.chosen < 1 ? count : editor.chosen) - 1; },
    arrowleft: () => nudge(-1, 0, shift),
    arrowright: () => nudge(1, 0, shift),
    arrowup: () => nudge(0, -1, shift),
    arrowdown: () => nudge(0, 1, shift),
  };
  data.classes.slice(0, 9).forEach((name, n) => { actions[n + 1] = () => rename(name); });
  if (!Object.hasOwn(actions, key)) return false;
  actions[key]();
  if (key !== "l") drawEditor();
  return true;
}

function rename(name) {
  editor.name = name || editor.name;
  amend({ name: editor.name });
}

$("#editor").onkeydown = (event) => {
  const key = event.key.toLowerCase();
  if (event.target === $("#name")) {
    if (key === "enter") $("#stage").focus();
  } else if ((key === "z" || !(event.ctrlKey || event.metaKey)) && press(key, event.shiftKey)) {
    event.preventDefault();
    if (key !== "l") $("#stage").focus({ preventScroll: true });
  }
};
$("#editor").onclick = ({ target, detail }) => {
  if (target.dataset.key) press(target.dataset.key);
  if (target.matches(".label") && !detail) openEditor(editor.photo, editor.among, Number(target.dataset.index));
};
$("#name").onchange = () => { rename($("#name").value.trim()); drawEditor(); };
$("#checked").onchange = () => press("c");
$("#close").onclick = () => $("#editor").close();
$("#names").append(...data.classes.map((name) => new Option(name)));

// A click chooses a box. A drag moves the chosen one or its corner, and anywhere else draws.
$("#stage").onpointerdown = (down) => {
  const picture = down.target.closest(".frame");
  if (!picture || down.button) return;
  const { photo } = editor;
  const at = ({ clientX, clientY }) => {
    const { left, top, width, height } = picture.getBoundingClientRect();
    return [((clientX - left) / width) * photo.width, ((clientY - top) / height) * photo.height];
  };
  const start = at(down);
  const { index = -1, corner } = down.target.dataset;
  const own = editorItems()[editor.chosen]?.box;
  const within = own?.every((value, n) => (n < 2 ? start[n] >= value : start[n - 2] <= value));
  const held = corner || within ? own : undefined;
  const boxAt = (event) => {
    const point = at(event);
    const moving = (n) => !corner || corner.includes(n);
    return tidy(held?.map((v, n) => v + moving(n) * (point[n % 2] - start[n % 2])) ?? [...start, ...point]);
  };
  const outline = make("div", { className: "box chosen" });
  picture.setPointerCapture(down.pointerId);
  picture.onpointermove = (event) => picture.append(place(outline, boxAt(event), photo));
  picture.onpointerup = (up) => {
    if (Math.hypot(up.clientX - down.clientX, up.clientY - down.clientY) < 4) editor.chosen = Number(index);
    else if (held) amend({ box: boxAt(up) });
    else addBox(boxAt(up));
    drawEditor();
    $("#stage").focus({ preventScroll: true });
  };
};
