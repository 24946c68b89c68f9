"use strict";

const byId = (id) => document.getElementById(id);
const all = (selector, root = document) => [...root.querySelectorAll(selector)];

function age(ms) {
  const minutes = Math.floor(ms / 60_000);
  if (minutes < 1) return "just now";
  if (minutes < 120) return `${minutes} min`;
  return minutes < 2880 ? `${Math.floor(minutes / 60)} h` : `${Math.floor(minutes / 1440)} d`;
}

function showTimes(root) {
  for (const time of all("[data-ago]", root)) time.textContent = age(Date.now() - time.dataset.ago);
  for (const time of all("[data-clock]", root)) {
    time.textContent = new Date(Number(time.dataset.clock)).toLocaleTimeString([], { hourCycle: "h23" });
  }
}

// What the reader has opened, scrolled, focused or chosen outlasts an update.
function replace(part, html) {
  const kept = new Map(all("[data-key]", part).map(({ dataset, open, scrollTop }) => [dataset.key, { open, scrollTop }]));
  const focused = part.contains(document.activeElement) && document.activeElement.dataset.key;
  const chosen = part.value;
  part.innerHTML = html;
  for (const element of all("[data-key]", part)) {
    Object.assign(element, kept.get(element.dataset.key));
    if (element.dataset.key === focused) element.focus({ preventScroll: true });
  }
  if (chosen && all("option", part).some((option) => option.value === chosen)) part.value = chosen;
  showTimes(part);
}

function showLink(state) {
  byId("link").textContent = state;
  byId("link").dataset.tone = state.toLowerCase();
  document.body.classList.toggle("cut-off", state !== "Live");
}

const changes = new EventSource(`events${location.search}`);
changes.onmessage = ({ data }) => {
  for (const [id, html] of Object.entries(JSON.parse(data))) replace(byId(id), html);
  showLink("Live");
};
changes.onerror = () => {
  // The browser tries again by itself, unless the server answered and said no.
  const isRefused = changes.readyState === EventSource.CLOSED;
  showLink(isRefused ? "Disconnected" : "Reconnecting");
  byId("lost").hidden = !isRefused;
};

async function propose(form) {
  const fields = [...new FormData(form)].map(([name, value]) => [name, value.trim()]);
  const command = Object.fromEntries(fields.filter(([, value]) => value));
  command.goal_id = document.querySelector("[data-goal]").dataset.goal;
  const response = await fetch(`commands${location.search}`, { method: "POST", body: JSON.stringify(command) });
  const result = await response.json();
  if (!response.ok) return ["failed", `${result.message} ${result.next}`];
  form.elements.reason.value = "";
  if (!result.undelivered) return ["passed", `Proposed to ${result.decider}.`];
  return ["stale", `${result.decider} is not running. It will find the proposal, but not your reason.`];
}

byId("propose").onsubmit = async (event) => {
  event.preventDefault();
  const answer = byId("answer");
  if (answer.dataset.tone === "sending") return;
  [answer.dataset.tone, answer.value] = ["sending", "Sending…"];
  const unanswered = ["failed", "The dashboard did not answer. See whether it is listed before you try again."];
  [answer.dataset.tone, answer.value] = await propose(event.target).catch(() => unanswered);
};

document.onclick = async ({ target }) => {
  const button = target.closest(".command");
  if (!button) return;
  await navigator.clipboard.writeText(button.textContent);
  button.classList.add("copied");
  setTimeout(() => button.classList.remove("copied"), 1500);
};

showTimes(document);
setInterval(() => showTimes(document), 20_000);
