const REFRESH_MS = 1000;
const TIMEOUT_MS = 10000;
let lastAnswer = new Date();

function isSelected(node) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode(node, true);
}

// Change only what differs, and nothing that is selected, because that would clear the selection.
function patch(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  const isSameElement = shown.nodeType === Node.ELEMENT_NODE && shown.nodeName === fresh.nodeName;
  if (!isSameElement || shown.childNodes.length !== fresh.childNodes.length) {
    if (!isSelected(shown)) shown.replaceWith(fresh);
    return;
  }
  for (const name of shown.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) shown.setAttribute(name, value);
  const freshChildren = [...fresh.childNodes];
  [...shown.childNodes].forEach((child, index) => patch(child, freshChildren[index]));
}

// Moving a card would clear its selection too, so the others are moved round it.
function patchCards(list, freshCards) {
  const identifiers = freshCards.map((card) => card.id);
  for (const card of [...list.children]) {
    if (!identifiers.includes(card.id) && !isSelected(card)) card.remove();
  }
  let previous = null;
  for (const fresh of freshCards) {
    const identifier = fresh.id;
    const shown = document.getElementById(identifier);
    if (shown) patch(shown, fresh);
    const card = document.getElementById(identifier) ?? fresh;
    const isInPlace = card.parentNode === list && card.previousElementSibling === previous;
    if (!isInPlace && !(shown && isSelected(card))) {
      if (previous) previous.after(card);
      else list.prepend(card);
    }
    previous = card;
  }
}

function showConnection(isOnline) {
  document.body.classList.toggle("offline", !isOnline);
  document.getElementById("offline").hidden = isOnline;
  if (isOnline) {
    lastAnswer = new Date();
    return;
  }
  const time = document.getElementById("last-answer");
  if (time.textContent !== lastAnswer.toLocaleTimeString()) time.textContent = lastAnswer.toLocaleTimeString();
  for (const state of document.querySelectorAll(".state.running, .state.queued")) {
    state.className = "state";
    state.textContent = "unknown";
  }
}

async function refresh() {
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(TIMEOUT_MS) });
    if (!response.ok) throw new Error(response.statusText);
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    patchCards(document.getElementById("jobs"), [...page.getElementById("jobs").children]);
    showConnection(true);
  } catch {
    showConnection(false);
  }
  setTimeout(refresh, REFRESH_MS);
}
setTimeout(refresh, REFRESH_MS);
