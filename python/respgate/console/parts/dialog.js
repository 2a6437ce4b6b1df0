// The one modal dialog, for forms and confirmations.

import { byId, h, submitting, update } from "../dom.js";
import { refresh } from "../page.js";
import { notice } from "./notices.js";

const dialog = byId("dialog");

export function openDialog(title, ...content) {
  dialog.replaceChildren(h("h2", { id: "dialog-title" }, title), h("div.dialog-body", content));
  if (!dialog.open) dialog.showModal();
  dialog.querySelector("[autofocus]")?.focus();
}

export const closeDialog = () => dialog.close();

/**
 * A form whose fields go to `save`. If that fails, the reason shows beside the buttons. Otherwise
 * the dialog closes, unless `save` has put something else in it.
 */
export function openForm({ title, content, action, isDangerous, save }) {
  const problem = h("div.problem");
  const submit = h(isDangerous ? "button.danger" : "button.primary", action);
  const cancel = h(
    "button",
    { type: "button", onclick: closeDialog, autofocus: isDangerous },
    "Cancel",
  );
  const form = h(
    "form",
    { onsubmit: submitting(send) },
    content,
    problem,
    h("footer", cancel, submit),
  );

  async function send(fields) {
    if (submit.ariaDisabled) return;
    submit.ariaDisabled = "true"; // `disabled` would drop the focus
    update(problem);
    try {
      await save(fields);
      if (form.isConnected) closeDialog();
    } catch (error) {
      update(problem, notice("bad", error.message));
      form.elements[error.param]?.focus();
    }
    submit.ariaDisabled = null;
    refresh();
  }

  openDialog(title, form);
}

dialog.addEventListener("close", () => {
  if (dialog.open) return;
  dialog.replaceChildren(); // it may have held a secret
  if (document.activeElement === document.body) document.querySelector("h1").focus();
});
