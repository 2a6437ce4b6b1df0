// Signing in, and keeping the page fresh.

import { showCharts } from "./charts.js";
import { byId, element, json } from "./dom.js";
import { applyFilters, showTrace, showTraces } from "./traces.js";
import { listModels, tryPrompt } from "./try.js";

const REFRESH_MS = 5000;
const main = document.querySelector("main");

function showRoutes(routes) {
  const rows = routes.map((route) => {
    const trouble = route.cooling_seconds
      ? `cooling for ${Math.ceil(route.cooling_seconds)} s`
      : route.failures
        ? "last attempt failed"
        : route.probe;
    const texts = [route.model, `${route.upstream} / ${route.upstream_model}`, route.protocol];
    const summary = [trouble || "healthy", ...route.learned].join("; ");
    const state = element("td", { className: trouble ? "bad" : "good" }, summary);
    return element("tr", {}, ...texts.map((text) => element("td", {}, text)), state);
  });
  byId("routes").replaceChildren(...rows);
}

function showPage(isSignedIn) {
  main.hidden = !isSignedIn;
  byId("sign-in").hidden = isSignedIn;
  byId("sign-out").hidden = !isSignedIn || !sessionStorage.getItem("key");
}

async function refresh() {
  const overview = await json(`console/overview?range=${byId("range").value}&by=${byId("by").value}`);
  const wasHidden = main.hidden;
  showPage(true);
  byId("engine").textContent = `${overview.engine} engine`;
  showCharts(overview);
  showRoutes(overview.routes);
  await showTraces();
  if (wasHidden) await listModels();
}

async function reporting(work) {
  try {
    await work();
    byId("problem").textContent = "";
  } catch (error) {
    const isRefused = error.status === 401 || error.status === 403;
    const isFirstVisit = error.status === 401 && !sessionStorage.getItem("key");
    byId("problem").textContent = isFirstVisit ? "" : error.message;
    if (isRefused || main.hidden) showPage(false);
  }
}

function onSubmit(id, work) {
  byId(id).addEventListener("submit", (event) => {
    event.preventDefault();
    reporting(() => work(event.target));
  });
}

const lookUp = async (id) => showTrace(await json(`v1/traces/${encodeURIComponent(id)}`));

onSubmit("sign-in", (form) => {
  sessionStorage.setItem("key", byId("key").value.trim());
  form.reset();
  return refresh();
});
onSubmit("filters", (form) => {
  applyFilters(form);
  return showTraces();
});
onSubmit("lookup", (form) => lookUp(new FormData(form).get("id").trim()));
onSubmit("try", async (form) => {
  await lookUp(await tryPrompt(form));
  await refresh();
});
byId("sign-out").addEventListener("click", () => {
  sessionStorage.removeItem("key");
  location.reload();
});
for (const id of ["by", "range"]) byId(id).addEventListener("change", () => reporting(refresh));
setInterval(() => main.hidden || document.hidden || reporting(refresh), REFRESH_MS);
reporting(refresh);
