// Updates the preview of a stored schedule's next runs while its timing is typed.
(() => {
  const preview = document.getElementById("jobs-next-runs");
  const inputs = ["cron", "every", "tz"].map((name) => document.getElementById(`id_${name}`)).filter(Boolean);
  if (!preview || !inputs.length) return;
  let latest = 0;

  async function update() {
    const number = ++latest;
    await new Promise((resolve) => setTimeout(resolve, 250));
    if (number !== latest) return;
    const query = new URLSearchParams(inputs.map((input) => [input.name, input.value]));
    // If the request fails, show nothing: the old preview is of another timing.
    const html = await fetch(`${preview.dataset.url}?${query}`, { redirect: "error" })
      .then((response) => (response.ok ? response.text() : ""))
      .catch(() => "");
    if (number === latest) preview.innerHTML = html;
  }

  for (const input of inputs) input.addEventListener("input", update);
  // A form that was refused shows what was typed, which may differ from what is stored.
  if (document.querySelector(".errornote")) update();
})();
