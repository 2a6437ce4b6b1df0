// Teams: their members, limits and spend, and the dialogs that change them.

import { ApiError, get, json } from "../api.js";
import { h } from "../dom.js";
import {
  allowanceFields,
  changedAllowance,
  limits,
  monthSpend,
  nameField,
  rowButton,
  spendColumn,
} from "../parts/allowance.js";
import { openForm } from "../parts/dialog.js";
import { icon } from "../parts/icons.js";
import { empty } from "../parts/notices.js";
import { table } from "../parts/table.js";
import { linkTo } from "../url.js";

const pathOf = (name) => `v1/teams/${encodeURIComponent(name)}`;

function createTeam() {
  openForm({
    title: "New team",
    content: [nameField(), allowanceFields({})],
    action: "Create team",
    async save(fields) {
      const name = fields.name.trim();
      // PUT would replace that team's limits.
      if ((await get("v1/teams")).data.some((team) => team.name === name)) {
        throw new ApiError(`A team is already named '${name}'.`, { param: "name" });
      }
      await json(pathOf(name), { method: "PUT", body: changedAllowance(fields, {}) });
    },
  });
}

function editTeam(team) {
  openForm({
    title: `Edit ${team.name}`,
    content: allowanceFields(team),
    action: "Save",
    async save(fields) {
      const { object, created_at, members, ...latest } = await get(pathOf(team.name));
      await json(pathOf(team.name), {
        method: "PUT",
        body: { ...latest, ...changedAllowance(fields, team) },
      });
    },
  });
}

function deleteTeam({ name }) {
  openForm({
    title: `Delete ${name}?`,
    content: h("p", "Its past spend stays in the usage reports."),
    action: "Delete team",
    isDangerous: true,
    save: () => json(pathOf(name), { method: "DELETE" }),
  });
}

function members({ name, members }) {
  if (!members.length) return h("span.muted", "None");
  const text =
    members.slice(0, 5).join(", ") + (members.length > 5 ? ` and ${members.length - 5} more` : "");
  return h("a", { href: linkTo("keys", { find: name }) }, text);
}

function body({ teams, spend }) {
  if (!teams.length)
    return h("div.card", empty("No teams yet", "Make one, then choose it when you edit a key."));
  const buttons = (team) => [
    rowButton("Edit", team.name, () => editTeam(team)),
    rowButton("Delete", team.name, () => deleteTeam(team), "bad"),
  ];
  const columns = [
    ["Name", ({ name }) => h("strong", name)],
    ["Keys", members, "wide"],
    ["Limits", limits, "wide"],
    spendColumn("team", spend),
    ["Actions", buttons, "number buttons"],
  ];
  return h("div.card", table("Teams", columns, teams, { idOf: ({ name }) => name }));
}

export default {
  title: "Teams",
  about: "A team's keys share its budget and limits.",
  refreshSeconds: 15,
  load: async () => ({ teams: (await get("v1/teams")).data, spend: await monthSpend("team") }),
  actions: () => h("button.primary", { onclick: createTeam }, icon("add"), "New team"),
  body,
};
