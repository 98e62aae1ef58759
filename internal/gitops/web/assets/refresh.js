// Keeps the page current by fetching it again. The page works without this, as a snapshot.
import { update } from "./update.js";

// In milliseconds: the pauses between two fetches, and how long one may take until the banner shows and until it ends.
const pause = 3000, pauseInRollout = 1000, patience = 5000, timeout = 30000;

const main = document.getElementById("status"), banner = document.getElementById("stale");
let shown = "", answeredAt = new Date(), fetching = false, next;

function markStale(stale) {
  if (stale && banner.hidden) {
    banner.querySelector("time").textContent = answeredAt.toLocaleString();
  }
  banner.hidden = !stale;
}

// fetchMain returns null for a page that is not ours, such as a proxy's error or its login form.
async function fetchMain(signal) {
  // The origin leaves out any password in the address, which fetch refuses.
  const reply = await fetch(location.origin + location.pathname, { signal });
  return new DOMParser().parseFromString(await reply.text(), "text/html").querySelector("main#status");
}

async function refresh() {
  if (fetching || document.hidden) {
    return;
  }
  fetching = true;
  clearTimeout(next);
  const request = new AbortController();
  const timers = [setTimeout(() => markStale(true), patience), setTimeout(() => request.abort(), timeout)];
  let current = false;
  try {
    const fresh = await fetchMain(request.signal).catch(() => null);
    if (fresh) {
      if (fresh.innerHTML !== shown) {
        update(main, fresh);
        shown = fresh.innerHTML;
      }
      current = true;
      answeredAt = new Date();
    }
  } finally {
    timers.forEach(clearTimeout);
    markStale(!current);
    fetching = false;
    schedule();
  }
}

function schedule() {
  next = setTimeout(refresh, main.querySelector("progress") ? pauseInRollout : pause);
}

// A hidden page fetches nothing, and catches up as soon as it is looked at.
document.addEventListener("visibilitychange", refresh);
schedule();
