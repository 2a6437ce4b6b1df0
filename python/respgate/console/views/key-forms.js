// The dialogs that create, change, rotate and revoke a key.

import { json, storedKey } from "../api.js";
import { h } from "../dom.js";
import { fromLocalInput, toLocalInput } from "../format.js";
import { allowanceFields, changedAllowance, nameField } from "../parts/allowance.js";
import { copyButton, field, select } from "../parts/controls.js";
import { closeDialog, openDialog, openForm } from "../parts/dialog.js";
import { notice } from "../parts/notices.js";
import { session } from "../session.js";

const FIRST_KEY =
  "Once a key exists, every request needs one, also from clients on this machine. " +
  "So the first is an admin key, and this tab will sign in with it.";

const pathOf = (key) => `v1/keys/${encodeURIComponent(key.name)}`;
const ownKeyNotice = (key, text) =>
  key.name === session.key && notice("warn", `You are signed in with this key. ${text}`);

function grantFields(key, teams) {
  const choices = [["", "None"], ...teams.map(({ name }) => [name, name])];
  const expires = {
    name: "expires_at",
    type: "datetime-local",
    value: toLocalInput(key.expires_at),
  };
  const admin = { name: "admin", type: "checkbox", checked: key.admin, disabled: session.keyless };
  return [
    h(
      "div.columns",
      field(
        "Team",
        select({ name: "team", value: key.team ?? "" }, choices),
        "Its limits apply as well.",
      ),
      field("Expires", h("input", expires), "In your time zone. Empty for never."),
    ),
    allowanceFields(key),
    h("label.checkbox", h("input", admin), "Admin: opens this console, and manages keys"),
  ];
}

// Only what was changed is sent, so that another admin's change to the rest stays.
function changedGrant(fields, old) {
  const [team, admin] = [fields.team || null, "admin" in fields || session.keyless];
  return {
    ...changedAllowance(fields, old),
    ...(team !== (old.team ?? null) && { team }),
    ...(admin !== Boolean(old.admin) && { admin }),
    ...(fields.expires_at !== toLocalInput(old.expires_at) && {
      expires_at: fromLocalInput(fields.expires_at),
    }),
  };
}

function showSecret({ name, secret }) {
  if (session.keyless || name === session.key) storedKey.set(secret);
  const text = h("pre", secret);
  const copy = copyButton(text);
  openDialog(
    `The secret of ${name}`,
    h("p", "Copy it now. The gateway keeps only a digest, so it cannot be shown again."),
    h("div.secret", text, copy),
    h("footer", h("button.primary", { onclick: closeDialog }, "Done")),
  );
  copy.focus();
}

export function createKey(teams) {
  openForm({
    title: "New key",
    content: [
      session.keyless && notice("warn", FIRST_KEY),
      nameField("Spend and stored data belong to this name, so it cannot change."),
      grantFields({ admin: session.keyless }, teams),
    ],
    action: "Create key",
    async save(fields) {
      const body = { name: fields.name.trim(), ...changedGrant(fields, {}) };
      showSecret(await json("v1/keys", { method: "POST", body }));
    },
  });
}

export function editKey(key, teams) {
  openForm({
    title: `Edit ${key.name}`,
    content: [
      ownKeyNotice(key, "Its limits and its expiry apply to this console too."),
      grantFields(key, teams),
    ],
    action: "Save",
    save: (fields) => json(pathOf(key), { method: "PATCH", body: changedGrant(fields, key) }),
  });
}

export function rotateKey(key) {
  openForm({
    title: `Rotate ${key.name}?`,
    content: [
      h(
        "p",
        "Its secret stops working at once, and you get a new one. Its limits, spend and stored data stay.",
      ),
      ownKeyNotice(key, "This tab will use the new secret."),
    ],
    action: "Rotate key",
    isDangerous: true,
    save: async () => showSecret(await json(`${pathOf(key)}/rotate`, { method: "POST" })),
  });
}

export function revokeKey(key) {
  openForm({
    title: `Revoke ${key.name}?`,
    content: [
      h("p", "Every client that uses it is refused from now on. This cannot be undone."),
      ownKeyNotice(key, "You will be signed out."),
    ],
    action: "Revoke key",
    isDangerous: true,
    save: () => json(pathOf(key), { method: "DELETE" }),
  });
}
