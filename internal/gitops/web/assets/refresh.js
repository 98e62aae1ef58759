// Keeps the page current by fetching it again. The page works without this, as a snapshot.
"use strict";

let shown = "";

async function refresh() {
  if (!document.hidden && getSelection().isCollapsed) {
    let fresh = null;
    try {
      // The origin leaves out any password in the address, which fetch refuses.
      const reply = await fetch(location.origin + location.pathname, { signal: AbortSignal.timeout(10000) });
      fresh = new DOMParser().parseFromString(await reply.text(), "text/html").querySelector("main");
    } catch {
      // The banner says so.
    }
    document.getElementById("stale").hidden = fresh !== null;
    if (fresh && fresh.innerHTML !== shown) {
      shown = fresh.innerHTML;
      const open = [...document.querySelectorAll("details[open]")].map((details) => details.id);
      fresh.querySelectorAll("details").forEach((details) => (details.open = open.includes(details.id)));
      document.querySelector("main").replaceWith(fresh);
    }
  }
  schedule();
}

function schedule() {
  setTimeout(refresh, document.querySelector("progress") ? 1000 : 3000);
}

schedule();
