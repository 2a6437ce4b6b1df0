// The list of views, and who is signed in. On a phone it is a bar along the top.

import { h } from "../dom.js";
import { session } from "../session.js";
import { linkTo } from "../url.js";
import { brand } from "./controls.js";
import { icon } from "./icons.js";

export function sidebar(views, chosen) {
  const links = Object.entries(views).map(([name, { title }]) =>
    h("a", { href: linkTo(name), "aria-current": name === chosen && "page" }, icon(name), title),
  );
  const account = h(
    "div.account",
    h("strong", session.keyless ? "No keys yet" : session.key),
    !session.keyless && h("button.plain", { onclick: () => session.end() }, "Sign out"),
    h("small", `${session.engine === "rust" ? "Rust" : "Python"} engine`),
  );
  const skip = { onclick: () => document.querySelector("h1").focus() };
  return h(
    "aside.sidebar",
    h("button.skip", skip, "Skip to the content"),
    brand(),
    h("nav", { "aria-label": "Views" }, links),
    account,
  );
}
