// The list of keys, with each one's limits and spend.

import { get } from "../api.js";
import { h } from "../dom.js";
import { NOTHING, date, fullTime, now } from "../format.js";
import { limits, monthSpend, rowButton, spendColumn } from "../parts/allowance.js";
import { textFilter } from "../parts/filters.js";
import { icon } from "../parts/icons.js";
import { badge, empty } from "../parts/notices.js";
import { table, twoLines } from "../parts/table.js";
import { session } from "../session.js";
import { createKey, editKey, revokeKey, rotateKey } from "./key-forms.js";

async function load() {
  const [keys, teams] = await Promise.all([get("v1/keys"), get("v1/teams")]);
  return { keys: keys.data, teams: teams.data, spend: await monthSpend("key") };
}

function name({ name, admin }) {
  const roles = [admin && "Admin", name === session.key && "signed in here"].filter(Boolean);
  return twoLines(h("strong", name), roles.join(", "));
}

function expiry({ expires_at: moment }) {
  if (!moment) return h("span.muted", "Never");
  return h(
    "span",
    { title: fullTime(moment) },
    moment <= now() ? badge("bad", "Expired") : date(moment),
  );
}

function buttons(key, teams) {
  if (key.source === "configuration") return h("small.fixed", "Set in the configuration file");
  return [
    rowButton("Edit", key.name, () => editKey(key, teams)),
    rowButton("Rotate", key.name, () => rotateKey(key)),
    rowButton("Revoke", key.name, () => revokeKey(key), "bad"),
  ];
}

function body({ keys, teams, spend }, { find = "" }) {
  if (!keys.length) {
    return h(
      "div.card",
      empty("No keys yet", "Until there is one, only this machine is served, and it needs none."),
    );
  }
  const found = keys.filter((key) =>
    `${key.name} ${key.team ?? ""}`.toLowerCase().includes(find.toLowerCase()),
  );
  const columns = [
    ["Name", name],
    ["Team", (key) => key.team ?? NOTHING],
    ["Expires", expiry, "short"],
    ["Limits", limits, "wide"],
    spendColumn("key", spend),
    ["Actions", (key) => buttons(key, teams), "number buttons"],
  ];
  const idOf = (key) => `${key.source} ${key.name}`;
  return h(
    "div.card",
    found.length ? table("Keys", columns, found, { idOf }) : empty("No keys match"),
  );
}

export default {
  title: "Keys",
  about: "Who may call the gateway, and how much. Budgets run by the UTC month.",
  refreshSeconds: 15,
  load,
  actions: (query, data) =>
    data && h("button.primary", { onclick: () => createKey(data.teams) }, icon("add"), "New key"),
  filters: (query) =>
    h("div.filters", { role: "search" }, textFilter("Find a key or team", "find", query)),
  body,
};
