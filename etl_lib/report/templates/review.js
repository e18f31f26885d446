"use strict";
const byId = (id) => document.getElementById(id);
const { dataset, command, utterances } = JSON.parse(byId("review").textContent);
const clips = document.querySelectorAll(".clip");
const audio = byId("audio"), editor = byId("text"), list = byId("list");
const TONES = { kept: "good", corrected: "new", excluded: "failure" };
const undoable = [];
let position = 0, savedName = null, frame = null;

// Each utterance has an item of its own in the browser's storage, so that two tabs do not overwrite each other's work.
// Its `work` has a `state` once it is decided, the `text` of a correction, and the `draft` of one that is being typed.
const storageKey = (utterance) => `speech-etl review ${dataset} ${utterance.key}`;

function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    byId("memory").textContent = "This browser cannot remember your work. Save it before you leave.";
    byId("memory").className = "notice";
    onbeforeunload = (event) => event.preventDefault();
  }
}

function loadWork() {
  for (const utterance of utterances) {
    utterance.work = withStorage((storage) => JSON.parse(storage.getItem(storageKey(utterance)))) ?? {};
    drawItem(utterance);
  }
}

function setWork(utterance, work) {
  utterance.work = work;
  const key = storageKey(utterance), stored = JSON.stringify(work);
  withStorage((storage) => (stored === "{}" ? storage.removeItem(key) : storage.setItem(key, stored)));
  drawItem(utterance);
}

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const spaced = (check) => check.replaceAll("_", " ");
const current = () => utterances[position];
const settledText = (utterance) => utterance.work.text ?? utterance.text;
const plain = (text) => text.replace(/\s+/g, " ").trim();

function drawItem(utterance) {
  const { state } = utterance.work;
  const name = element("bdi", { className: "id" }, utterance.id);
  utterance.item.className = TONES[state] ?? "";
  utterance.item.replaceChildren(
    element("div", { className: "line" }, name, element("b", {}, state ?? spaced(utterance.why[0][0]))),
    element("p", { className: "quiet", dir: "auto" }, settledText(utterance).slice(0, 200)),
  );
}

function drawCard() {
  const utterance = current(), { state, text, draft } = utterance.work;
  byId("place").textContent = `${position + 1} of ${utterances.length}`;
  byId("id").textContent = utterance.id;
  Object.assign(byId("state"), { textContent: state ?? "undecided", className: `tag ${TONES[state] ?? "old"}` });
  const facts = ["split", "speaker", "partition"].filter((name) => utterance[name]);
  byId("facts").replaceChildren(
    ...facts.flatMap((name, at) => [`${at ? " · " : ""}${name} `, element("bdi", {}, utterance[name])]),
  );
  const causes = utterance.why.map(([check, escaped]) => [
    element("span", { className: "tag new" }, spaced(check)),
    element("span", { innerHTML: escaped }),
  ]);
  byId("why").replaceChildren(...causes.map((cause) => element("li", {}, ...cause)));
  byId("text-label").textContent = utterance.machine ? `Transcript, by ${utterance.machine}` : "Transcript";
  editor.value = draft ?? settledText(utterance);
  fitEditor();
  for (const [id, words] of [["heard", utterance.heard], ["original", text && utterance.text]]) {
    byId(id).hidden = !words;
    byId(id).lastChild.textContent = words;
  }
  const reject = `It is left out as ${utterance.reason}. To keep it does not bring it back while that cause lasts.`;
  byId("note").textContent = utterance.keepable ? "" : reject;
  byId("undo").disabled = !undoable.length && !state;
}

function fitEditor() {
  editor.style.height = 0;
  editor.style.height = `${editor.scrollHeight + 2}px`;
}

function drawProgress() {
  const counts = Object.keys(TONES).map((state) => utterances.filter(({ work }) => work.state === state).length);
  const decided = counts.reduce((sum, count) => sum + count), isDone = decided === utterances.length;
  const each = Object.keys(TONES).map((state, at) => `${counts[at]} ${state}`).join(", ");
  byId("progress").textContent = `${decided} of ${utterances.length} decided: ${each}`;
  counts.forEach((count, at) => (byId("meter").children[at].style.width = `${(100 * count) / utterances.length}%`));
  const { name } = table();
  byId("command").textContent = `${command} ${name}`;
  byId("finish-title").textContent = name === savedName ? "Saved" : isDone ? "All are decided" : "Save at any time";
  byId("finish").className = isDone ? "done" : "";
  byId("save").disabled = !decided;
}

function drawTime() {
  byId("play").className = audio.paused ? "" : "playing";
  const { peaks, seconds, fault } = current(), share = audio.currentTime / audio.duration || 0;
  byId("played").setAttribute("width", share * peaks.length);
  byId("time").textContent = fault ? "" : `${(share * seconds).toFixed(1)} of ${seconds.toFixed(1)} s`;
  cancelAnimationFrame(frame);
  if (!audio.paused) frame = requestAnimationFrame(drawTime);
}

function go(wanted, mayPlay = true) {
  current().item.removeAttribute("aria-current");
  position = Math.min(Math.max(wanted, 0), utterances.length - 1);
  const { item, peaks, fault } = current();
  item.setAttribute("aria-current", "true");
  list.scrollTop = item.offsetTop - list.clientHeight / 3;
  const bars = peaks.map((peak, at) => `M${at}.5 ${-peak - 1}V${peak + 1}`).join("");
  for (const id of ["bars", "played-bars"]) byId(id).setAttribute("d", bars);
  byId("player").hidden = Boolean(fault);
  byId("fault").textContent = fault ? `There is no audio: ${fault}` : "";
  audio.pause();
  if (!fault) audio.src = clips[position].textContent;
  if (mayPlay && byId("autoplay").checked) play();
  editor.blur();
  drawCard();
  drawTime();
  if (byId("id").getBoundingClientRect().top < 0) scrollTo(0, 0);
}

function play(from) {
  if (current().fault) return;
  if (from !== undefined) audio.currentTime = from;
  audio.playbackRate = byId("speed").value;
  audio.play().catch(() => {}); // it is refused if the next utterance has come meanwhile
}

function nextUndecided() {
  const later = utterances.findIndex(({ work }, at) => at > position && !work.state);
  return later >= 0 ? later : utterances.findIndex(({ work }) => !work.state);
}

// To keep a transcript that has been edited is to correct it.
function decide(isExcluded) {
  const utterance = current(), text = plain(editor.value), isEdited = text !== plain(utterance.text);
  if (!isExcluded && isEdited && !text) {
    byId("note").textContent = "A transcript cannot be empty. If nothing is said, exclude the utterance.";
    return;
  }
  undoable.push([position, { ...utterance.work, draft: undefined }]);
  setWork(utterance, isExcluded ? { state: "excluded" } : isEdited ? { state: "corrected", text } : { state: "kept" });
  const next = nextUndecided();
  go(next < 0 ? position : next, next >= 0);
  drawProgress();
  if (next < 0) byId("finish").scrollIntoView({ block: "nearest" });
}

function undo() {
  const [at, work] = undoable.pop() ?? [position, {}];
  setWork(utterances[at], work);
  go(at);
  drawProgress();
}

// A correction is also kept, so that no check asks about it again. A machine's transcript is confirmed by repeating it.
// The name follows from the content: a browser would save a second `reviewed.csv` under another name than the command's.
function table() {
  const quoted = (cell) => `"${cell.replace(/^'*[=+\-@\t\r]/, "'$&").replaceAll('"', '""')}"`;
  const lines = utterances.filter(({ work }) => work.state).map(({ id, partition, text, machine, work }) => {
    const said = work.state === "excluded" ? ["", "exclude"] : [work.text ?? (machine ? text : ""), "keep"];
    return `${[id, partition, ...said].map(quoted)}\r\n`;
  });
  const content = `\ufeffid,partition,text,decision\r\n${lines.join("")}`;
  let hash = 0;
  for (let at = 0; at < content.length; at++) hash = (hash * 33 + content.charCodeAt(at)) % 1679609;
  return { content, name: `reviewed-${lines.length}-${hash.toString(36)}.csv` };
}

function save() {
  const { content, name } = table();
  element("a", { href: URL.createObjectURL(new Blob([content], { type: "text/csv" })), download: name }).click();
  savedName = name;
  drawProgress();
  byId("finish").scrollIntoView({ block: "nearest" });
}

const BUTTONS = {
  play: () => (audio.paused ? play() : audio.pause()),
  keep: () => decide(false),
  exclude: () => decide(true),
  correct: () => (plain(editor.value) === plain(settledText(current())) ? editor.focus() : decide(false)),
  previous: () => go(position - 1),
  next: () => go(position + 1),
  undo,
  save,
  clear() {
    if (!confirm("Take back all that you have decided on this page?")) return;
    for (const utterance of utterances) setWork(utterance, {});
    undoable.length = 0;
    go(0, false);
    drawProgress();
  },
};
const press = (id) => () => byId(id).click();
const KEYS = {
  " ": press("play"), k: press("keep"), x: press("exclude"), c: () => editor.focus(), u: press("undo"), s: press("save"),
  arrowup: press("previous"), arrowdown: press("next"),
  arrowleft: () => play(audio.currentTime - 2), arrowright: () => play(audio.currentTime + 2), r: () => play(0),
  n: () => nextUndecided() >= 0 && go(nextUndecided()),
};

function onEditorKey(event) {
  if (event.isComposing || !["Enter", "Escape"].includes(event.key)) return;
  event.preventDefault();
  if (event.key === "Escape") {
    setWork(current(), { ...current().work, draft: undefined });
    editor.blur();
    drawCard();
  } else if (event.ctrlKey || event.metaKey) BUTTONS.play();
  else decide(false);
}

onkeydown = (event) => {
  if (event.target === editor) return onEditorKey(event);
  // On a keyboard with another alphabet, a key counts as the Latin letter in its place.
  const key = (/^[ -~]+$/.test(event.key) ? event.key : event.code.replace("Key", "")).toLowerCase();
  const isOfControl = event.target.matches("button, input, select") && (key === " " || event.target.matches("select"));
  if (!KEYS[key] || isOfControl || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  if (!event.repeat || key.startsWith("arrow")) KEYS[key](); // a key that is held down must not decide unheard
};
// A control that was clicked gives the keys back. One that was reached by Tab keeps them.
onclick = (event) => event.detail && event.target.closest("button, input")?.blur();
byId("speed").onchange = ({ target }) => {
  audio.playbackRate = target.value;
  target.blur();
};
for (const [id, action] of Object.entries(BUTTONS)) byId(id).onclick = action;
byId("wave").onclick = ({ clientX }) => {
  const { left, width } = byId("wave").getBoundingClientRect();
  play(((clientX - left) / width) * audio.duration || 0);
};
editor.oninput = () => {
  setWork(current(), { ...current().work, draft: editor.value });
  fitEditor();
};
audio.onplay = audio.onpause = drawTime;
onresize = fitEditor;
onstorage = () => {
  loadWork();
  drawCard();
  drawProgress();
};

utterances.forEach((utterance, at) => list.append((utterance.item = element("li", { onclick: () => go(at) }))));
loadWork();
const beingTyped = utterances.findIndex(({ work }) => work.draft !== undefined);
go(beingTyped >= 0 ? beingTyped : utterances.findIndex(({ work }) => !work.state), false);
drawProgress();
