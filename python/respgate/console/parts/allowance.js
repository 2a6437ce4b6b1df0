// What keys and teams share: their limits, as fields and as text, and their spend this month.

import { get } from "../api.js";
import { h } from "../dom.js";
import { compact, money, plural } from "../format.js";
import { linkTo } from "../url.js";
import { field } from "./controls.js";
import { meter } from "./table.js";

const NUMBERS = {
  monthly_budget: "Monthly budget ($)",
  requests_per_minute: "Requests a minute",
  tokens_per_minute: "Tokens a minute",
  open_streams: "Open requests",
};

export function nameField(hint) {
  const input = {
    name: "name",
    required: true,
    autofocus: true,
    autocomplete: "off",
    autocapitalize: "none",
  };
  return field("Name", h("input", input), hint);
}

export function allowanceFields(allowance) {
  const numbers = Object.entries(NUMBERS).map(([name, label]) => {
    const range = name === "monthly_budget" ? { min: 0, step: "any" } : { min: 1 };
    return field(
      label,
      h("input", {
        name,
        type: "number",
        placeholder: "No limit",
        value: allowance[name],
        ...range,
      }),
    );
  });
  const models = {
    name: "models",
    placeholder: allowance.models ? "None" : "All",
    value: modelsText(allowance),
  };
  return [
    h("div.pair", numbers),
    field("Models", h("input", models), "Names or patterns, with commas between them."),
  ];
}

const modelsText = ({ models }) => models?.join(", ") ?? "";

/** The limits in a form's fields that differ from `old`. An emptied one is `null`. */
export function changedAllowance(fields, old) {
  const numbers = Object.keys(NUMBERS).map((name) => [
    name,
    fields[name] ? Number(fields[name]) : null,
  ]);
  const changes = Object.fromEntries(
    numbers.filter(([name, value]) => value !== (old[name] ?? null)),
  );
  if (fields.models === modelsText(old)) return changes;
  const models = fields.models.split(/[\s,]+/).filter(Boolean);
  return { ...changes, models: models.length ? models : null };
}

export function limits({ requests_per_minute, tokens_per_minute, open_streams, models, team }) {
  const rates = [
    requests_per_minute && `${plural(requests_per_minute, "request")}/min`,
    tokens_per_minute && `${compact(tokens_per_minute)} tokens/min`,
    open_streams && `${open_streams} open`,
  ].filter(Boolean);
  const [anyRate, anyModel] = team
    ? ["Team's rate limits", "Team's models"]
    : ["No rate limit", "All models"];
  const allowed = models ? models.join(", ") || "No models" : anyModel;
  return [
    rates.length ? h("div", rates.join(" · ")) : h("div.muted", anyRate),
    h("small", allowed),
  ];
}

/** This month's spend, by the name of each key or team. */
export async function monthSpend(group) {
  const { data } = await get("v1/usage", { group_by: group });
  return new Map(data.map((row) => [row[group], row.cost]));
}

export function spendColumn(group, spend) {
  const cell = ({ name, team, monthly_budget: budget }) => {
    const spent = spend.get(name) ?? 0;
    const link = h(
      "a",
      { href: linkTo("usage", { [group]: name, by: group === "key" ? "model" : "key" }) },
      money(spent),
    );
    if (budget == null) return [h("div", link), h("small", team ? "Team's budget" : "No budget")];
    const share = budget ? spent / budget : 1;
    const tone = share >= 1 ? "bad" : share >= 0.8 ? "warn" : "";
    return [
      h("div", link, h("span.muted", ` of ${money(budget)}`, share >= 1 && ", used up")),
      meter(share, tone),
    ];
  };
  return ["Spend this month", cell, "short wide"];
}

/** A button in a table's row, which a screen reader can tell from the other rows'. */
export function rowButton(text, name, onclick, tone) {
  return h("button.plain", { class: tone, "aria-label": `${text} ${name}`, onclick }, text);
}
