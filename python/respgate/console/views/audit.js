// The record of changes to keys and teams.

import { get } from "../api.js";
import { h } from "../dom.js";
import { fullTime, groupName } from "../format.js";
import { empty } from "../parts/notices.js";
import { after, pager } from "../parts/pager.js";
import { table, twoLines } from "../parts/table.js";

const NOT_SETTINGS = ["object", "name", "created_at", "source"];
const VIA = { api: "API or console", cli: "Command line" };

function shown(name, value) {
  if (value == null) return "none";
  return name === "expires_at" ? fullTime(value) : [value].flat().join(", ") || "[]";
}

function changes({ before, after: now }) {
  const settings = Object.entries(now ?? {}).filter(([name]) => !NOT_SETTINGS.includes(name));
  return settings.map(([name, value]) => {
    const [was, is] = [shown(name, before?.[name]), shown(name, value)];
    const isNews = before ? was !== is : value != null && value !== false;
    return isNews && h("div", h("span.muted", `${name}: `), before && `${was} → `, is);
  });
}

function action({ action, name, before }) {
  const [kind, verb] = action.split(".");
  return [
    `${kind === "key" ? "Key" : "Team"} `,
    h("strong", name),
    ` ${verb !== "set" ? verb : before ? "updated" : "created"}`,
  ];
}

const COLUMNS = [
  ["Change", action],
  ["Details", changes, "wide"],
  ["By", ({ actor, via }) => twoLines(groupName("key", actor), VIA[via])],
  ["Time", (record) => fullTime(record.created_at), "short double"],
];

function body(page, query) {
  if (!page.data.length) return h("div.card", empty("No changes yet"));
  return h(
    "div.card",
    table("Changes", COLUMNS, page.data, { idOf: ({ id }) => id }),
    pager(page, query),
  );
}

export default {
  title: "Audit log",
  about: "Every change to a key or a team, newest first.",
  refreshSeconds: 15,
  load: (query) => get("v1/audit", { after: after(query) }),
  body,
};
