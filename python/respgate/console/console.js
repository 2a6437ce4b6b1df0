// Shows the view that the URL names, and keeps it fresh.
//
// A view has a `title`, `load(query, previous)` for its data, and `body(data, query)` to show that.
// It may also have `about`, `refreshSeconds`, and `actions(query, data)` and `filters(query, data)`,
// which are shown before there is data too.

import { byId, h, update } from "./dom.js";
import { time, now } from "./format.js";
import { connect } from "./page.js";
import { loading, notice } from "./parts/notices.js";
import { sidebar } from "./parts/sidebar.js";
import { Refusal, session, signInForm } from "./session.js";
import { current, linkTo, oneOf } from "./url.js";
import audit from "./views/audit.js";
import keys from "./views/keys.js";
import overview from "./views/overview.js";
import playground from "./views/playground.js";
import { showRequest } from "./views/request.js";
import requests from "./views/requests.js";
import routes from "./views/routes.js";
import teams from "./views/teams.js";
import usage from "./views/usage.js";

const VIEWS = { overview, usage, requests, routes, playground, keys, teams, audit };
const REFRESH_SECONDS = 5;

let shown = { name: wanted().name }; // the view's name, and its data with the query and time of its loading
let problem = null; // why the last load failed
let isChanging = false; // the query has changed, and its data has not come yet
let latestLoad, timer;

function wanted() {
  const {
    view,
    query: { open, ...query },
  } = current();
  const name = oneOf(VIEWS, view);
  return { name, view: VIEWS[name], query, open, link: linkTo(name, query) };
}

function content(view) {
  if (!shown.data) return problem ? notice("bad", problem.message) : loading();
  const state = { class: problem && "stale", "aria-busy": String(isChanging) };
  return [
    problem && notice("warn", `${problem.message} This is how things stood at ${time(shown.at)}.`),
    h("div", { "data-id": "content", id: "content", ...state }, view.body(shown.data, shown.query)),
  ];
}

function render() {
  const { name, view, query, open } = wanted();
  if (name !== shown.name) return; // the URL has just changed, and `navigate` is about to run
  document.title = `${session.key ? view.title : "Sign in"} · respgate`;
  if (!session.key) return update(byId("page"), signInForm(problem));
  const heading = h("div", h("h1", { tabindex: -1 }, view.title), h("p.muted", view.about));
  const header = h(
    "header",
    heading,
    view.actions && h("div.actions", view.actions(query, shown.data)),
  );
  const main = h(
    "main",
    { "data-id": name },
    header,
    view.filters?.(query, shown.data),
    content(view),
  );
  update(byId("page"), sidebar(VIEWS, name), main);
  showRequest(open);
}

async function load() {
  const { name, view, query, link } = wanted();
  if (name !== shown.name) return; // as in `render`
  const thisLoad = (latestLoad = Symbol());
  const previous = shown.link === link ? shown.data : undefined;
  clearTimeout(timer);
  try {
    // The key is checked first, so that a bad one leaves no failed requests among the traces.
    await session.check();
    if (!previous) render();
    const data = await view.load(query, previous);
    if (thisLoad !== latestLoad) return;
    [shown, problem] = [{ name, link, query, data, at: now() }, null];
  } catch (error) {
    if (thisLoad !== latestLoad) return;
    // A dialog may be about to give this tab a new secret.
    if (error instanceof Refusal && session.key && !byId("dialog").open) return session.end(error);
    [shown, problem] = [previous ? shown : { name }, error];
  }
  isChanging = false;
  render();
  if (!session.key && problem instanceof Refusal) return;
  timer = setTimeout(loadIfVisible, 1000 * ((!problem && view.refreshSeconds) || REFRESH_SECONDS));
}

function loadIfVisible() {
  if (!document.hidden) load();
}

function navigate() {
  const { name, link } = wanted();
  const isNewView = name !== shown.name;
  if (link === shown.link && !isChanging) return render();
  if (isNewView) [shown, problem] = [{ name }, null];
  byId("dialog").close();
  isChanging = true;
  render();
  if (isNewView) {
    scrollTo(0, 0);
    document.querySelector("h1").focus({ preventScroll: true });
  }
  load();
}

connect({ render, refresh: load });
addEventListener("hashchange", navigate);
document.addEventListener("visibilitychange", loadIfVisible);
load();
