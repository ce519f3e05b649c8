// A click on a heading sorts by it, the best first; another reverses that. Empty cells stay last.
document.addEventListener("click", (event) => {
  const heading = event.target.closest("th");
  if (!heading) return;
  const table = heading.closest("table");
  const body = table.tBodies[0];
  const numeric = heading.classList.contains("number");
  const state = heading.getAttribute("aria-sort");
  const rising = state ? state === "descending" : heading.dataset.better !== "higher";
  const collator = new Intl.Collator("en", { numeric: true });
  const keyed = [...body.rows].map((row) => {
    const cell = row.cells[heading.cellIndex];
    return { row, key: numeric ? cell.dataset.v : cell.textContent };
  });
  keyed.sort((a, b) => {
    if (!a.key || !b.key) return !a.key - !b.key;
    return (rising ? 1 : -1) * (numeric ? a.key - b.key : collator.compare(a.key, b.key));
  });
  body.replaceChildren(...keyed.map((each) => each.row));
  table.classList.add("sorted");
  for (const each of heading.parentElement.cells) each.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", rising ? "ascending" : "descending");
});
