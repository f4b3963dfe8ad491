// A page that refreshes itself keeps what the reader has unfolded, and rests while it is not being watched.

const isLive = (event) => event.detail.ctx.sourceElement.matches("[data-live]");

document.addEventListener("htmx:before:request", (event) => {
  if (!isLive(event)) return;
  const busy = document.hidden || document.querySelector("dialog[open]") || !getSelection().isCollapsed;
  // A page that is redrawn whether or not it changed would keep taking the keyboard's place away.
  const tabbing = event.detail.ctx.sourceElement.dataset.live === "blind" && document.querySelector("main :focus-visible");
  if (busy || tabbing) event.preventDefault();
});

document.addEventListener("htmx:before:swap", (event) => {
  if (!isLive(event)) return;
  for (const { fragment } of event.detail.tasks) {
    for (const fold of fragment.querySelectorAll("details[id]")) fold.open = document.getElementById(fold.id)?.open ?? fold.open;
  }
});
