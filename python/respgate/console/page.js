// Lets any module ask for the page to be drawn or loaded again, without importing console.js.

/** Draws the page again, after a change to a view's own state. */
export let render;

/** Loads the view's data again. */
export let refresh;

export function connect(page) {
  ({ render, refresh } = page);
}
