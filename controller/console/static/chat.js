// Puts what the server has rendered into the page. The browser resumes a dropped stream where it left off.
"use strict";

const MAX_OUTPUT = 4000;
const [transcript, draft, output, controls] = ["transcript", "draft", "output", "controls"].map((id) =>
  document.getElementById(id),
);
let shownControls = null;

function place(html) {
  const item = Object.assign(document.createElement("template"), { innerHTML: html }).content.firstElementChild;
  const old = document.getElementById(item.id);
  if (old?.open) item.open = true;
  if (old) old.replaceWith(item);
  else transcript.append(item);
  output.textContent = "";
}

function toEnd() {
  scrollTo(0, document.documentElement.scrollHeight);
}

const stream = new EventSource(transcript.dataset.stream);
stream.onmessage = ({ data }) => {
  const update = JSON.parse(data);
  const atEnd = innerHeight + scrollY > document.documentElement.scrollHeight - 80;
  update.items?.forEach(place);
  if ("draft" in update) draft.innerHTML = update.draft;
  if ("output" in update) output.textContent = (output.textContent + update.output).slice(-MAX_OUTPUT);
  if ("controls" in update && update.controls !== shownControls) controls.innerHTML = shownControls = update.controls;
  output.scrollTop = output.scrollHeight;
  if (atEnd) toEnd();
};
stream.onerror = () => {
  shownControls = null;
  const gone = stream.readyState === EventSource.CLOSED;
  controls.querySelector("[role=status]").textContent = gone ? "Disconnected. Reload the page." : "Reconnecting…";
};
toEnd();
