// Who is signed in, and the form that signs in.

import { get, storedKey } from "./api.js";
import { h, submitting } from "./dom.js";
import { refresh } from "./page.js";
import { brand, field } from "./parts/controls.js";
import { notice } from "./parts/notices.js";

const NOT_ADMIN = "That key is not an admin key.";
const UNKNOWN = "That key is not known here. It may have expired or been revoked.";
const ENDED = "This tab no longer has a valid admin key. Sign in again.";

let hasEnded = Boolean(sessionStorage.getItem("respgate.ended"));
sessionStorage.removeItem("respgate.ended");

/** The key, or having none, does not open the console. */
export class Refusal extends Error {}

function explain(error) {
  if (error.status === 401) throw new Refusal(storedKey.get() ? UNKNOWN : "");
  throw error.status === 403 ? new Refusal(error.message) : error;
}

/** Once signed in, also what `/console/session` gives: `key`, `keyless`, `engine` and more. */
export const session = {
  async check() {
    if (/[^ -~]/.test(storedKey.get())) throw new Refusal(UNKNOWN); // no header holds it
    const found = await get("console/session").catch(explain);
    if (!found.admin) throw new Refusal(NOT_ADMIN);
    Object.assign(this, found);
  },

  /** Reloading leaves nothing of this admin's work for the next. */
  end(refusal) {
    if (refusal) sessionStorage.setItem("respgate.ended", "true");
    storedKey.forget();
    location.reload();
  },
};

function signIn({ secret }) {
  storedKey.set(secret.replace(/\p{Cf}/gu, "").trim()); // pasting brings invisible characters
  hasEnded = false;
  refresh();
}

export function signInForm(problem) {
  const message = hasEnded ? ENDED : problem?.message;
  const input = {
    name: "secret",
    type: "password",
    autocomplete: "off",
    required: true,
    autofocus: true,
  };
  const form = h(
    "form.card",
    { onsubmit: submitting(signIn) },
    h("h1", { tabindex: -1 }, "Sign in"),
    field("Admin key", h("input", input)),
    message && notice("bad", message),
    h("button.primary", "Sign in"),
  );
  const hint = h("p.muted", "To make one, run ", h("code", "respgate keys create NAME --admin"));
  return h("main.sign-in", brand(), form, hint);
}
