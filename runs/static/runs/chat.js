const form = document.querySelector("#chat-form");
const showLatest = () => form?.scrollIntoView({ block: "nearest" });

form?.elements.text.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  form.requestSubmit();
});

for (const example of document.querySelectorAll(".chat-example")) {
  example.addEventListener("click", () => {
    form.elements.text.value = example.textContent;
    form.elements.text.focus();
  });
}

document.addEventListener("htmx:after:settle", (event) => event.target.id === "chat-log" && showLatest());
if (!location.hash) showLatest();
