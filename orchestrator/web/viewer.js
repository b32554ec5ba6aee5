// Scrolls a study's phases together, and loads a page again once the corrections are applied.
const $ = (id) => document.getElementById(id);
const views = [...document.querySelectorAll("[data-view]")].map((image) => ({image, ...JSON.parse(image.dataset.view)}));

function load(view) {
  // One request at a time for each phase, so that quick scrolling skips slices and never queues them.
  if (view.image.complete && view.image.getAttribute("src") !== view.wanted) view.image.src = view.wanted;
}

function show(height) {
  $("height").value = height;
  const at = Number($("height").value);
  for (const view of views) {
    const gaps = view.heights.map((own) => Math.abs(own - at));
    view.z = gaps.indexOf(Math.min(...gaps));
    view.image.classList.toggle("beyond", gaps[view.z] > view.step);
    view.image.parentNode.querySelector("output").value = `· slice ${view.z + 1} of ${view.heights.length}`;
    view.wanted = `${view.slices}/${view.z}?marks=${$("marks").checked}`;
    load(view);
  }
}

function goTo(lesion) {
  const view = views.find((each) => lesion in each.lesions);
  if (view) show(view.heights[view.lesions[lesion]]);
  return view;
}

if (views.length) {
  for (const view of views) {
    view.step = Math.abs(view.heights[1] - view.heights[0]) || 1;
    view.image.onload = view.image.onerror = () => load(view);
  }
  const heights = views.flatMap((view) => view.heights);
  const move = (event, steps) => {
    event.preventDefault();
    show(Number($("height").value) + steps * Math.min(...views.map((view) => view.step)));
  };
  Object.assign($("height"), {min: Math.min(...heights), max: Math.max(...heights)});
  $("height").oninput = $("marks").onchange = () => show($("height").value);
  $("viewer").addEventListener("wheel", (event) => move(event, -Math.sign(event.deltaY)), {passive: false});
  $("viewer").onkeydown = $("height").onkeydown = (event) => {
    const steps = {ArrowUp: 1, ArrowRight: 1, ArrowDown: -1, ArrowLeft: -1}[event.key];
    if (steps) move(event, steps);
  };
  const buttons = [...document.querySelectorAll("[data-lesion]")];
  for (const button of buttons) button.onclick = () => goTo(button.dataset.lesion);
  $("duct")?.addEventListener("click", () => {
    const view = views.find((each) => each.ducts.length);
    show(view.heights[view.ducts.find((z) => z > view.z) ?? view.ducts[0]]);
  });
  if (!buttons.some((button) => goTo(button.dataset.lesion))) show(views[0].heights[views[0].heights.length >> 1]);
}

async function watch() {
  const answer = await fetch("/working");
  if (!answer.ok) return;
  if ((await answer.json()).working) setTimeout(watch, 1000);
  else if (document.querySelector("select")) $("working").hidden = true;  // A reload would lose what was chosen.
  else location.reload();
}
if (!$("working").hidden) watch();
