const { files, answers } = JSON.parse(document.body.dataset.state);
const part = (id) => document.getElementById(id);
const cast = [...part("cast").children];
const isPicked = (button) => button.ariaPressed === "true";
const picked = () => cast.filter(isPicked).map((button) => button.dataset.name);
const visited = [];
let at = 0;

function say(text, isProblem = false) {
  part("message").textContent = text;
  part("message").className = isProblem ? "problem" : "";
}

async function show(index) {
  at = index;
  const done = answers.filter(Boolean).length;
  part("place").textContent = `Frame ${at + 1} of ${files.length}: ${files[at]}`;
  part("progress").textContent = `${done} of ${files.length} labelled`;
  part("bar").value = done / files.length;
  for (const button of cast) button.ariaPressed = (answers[at] ?? []).includes(button.dataset.name);
  part("nobody").ariaPressed = answers[at]?.length === 0;
  say(done === files.length ? "Every frame is labelled and saved." : answers[at] ? "Saved." : "");
  part("frame").src = `frames/${at}`;
  await part("frame").decode().catch(() => say("This frame cannot be shown. Skip it.", true));
}

function go(index) {
  if (index !== at) visited.push(at);
  return show(index);
}

async function save(characters) {
  if (!part("frame").naturalWidth) return;
  const body = JSON.stringify({ frame: at, characters });
  // Under the page's own policy, no-referrer, some browsers hide the Origin too, and the server checks that.
  const response = await fetch("answers", { method: "POST", body, referrerPolicy: "strict-origin" }).catch(() => null);
  if (!response?.ok) return say(`Not saved. ${response ? await response.text() : "pairsift is not running."}`, true);
  answers[at] = characters;
  const later = answers.indexOf(null, at);
  return go(later >= 0 ? later : answers.includes(null) ? answers.indexOf(null) : at);
}

// To leave a frame would silently lose what was picked.
function leave(move) {
  const isSaved = JSON.stringify(picked()) === JSON.stringify(answers[at] ?? []);
  return isSaved ? move() : say("Not saved yet. Press Enter to save, or Esc to undo.", true);
}

// One at a time, so that a key pressed while an answer is being saved is not lost.
let queue = Promise.resolve();
const inTurn = (action) => () => (queue = queue.then(action).catch((error) => say(String(error), true)));
const keys = new Map([["Escape", inTurn(() => show(at))]]);

function bind(button, names, action) {
  button.onclick = inTurn(action);
  button.onmousedown = (event) => event.preventDefault(); // With the focus, it would take the next Enter.
  for (const name of names) keys.set(name, button.onclick);
}

for (const button of cast) {
  bind(button, [button.dataset.key], () => {
    button.ariaPressed = !isPicked(button);
    part("nobody").ariaPressed = false;
    say("");
  });
}
bind(part("nobody"), ["0", "n", "N"], () => save([]));
bind(part("save"), ["Enter"], () => (picked().length ? save(picked()) : say("Pick somebody, or press 0 for nobody.", true)));
bind(part("back"), ["ArrowLeft", "Backspace"], () => leave(() => show(visited.pop() ?? Math.max(at - 1, 0))));
bind(part("skip"), ["ArrowRight"], () => leave(() => go((at + 1) % files.length)));

document.onkeydown = (event) => {
  if (!keys.has(event.key) || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "Enter" && event.target instanceof HTMLButtonElement) return;
  event.preventDefault();
  if (!event.repeat || event.key.startsWith("Arrow")) keys.get(event.key)();
};
inTurn(() => show(Math.max(answers.indexOf(null), 0)))();
