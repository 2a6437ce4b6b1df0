// Numbers and times as text.

export const NOTHING = "–";

const formatter = (options) => new Intl.NumberFormat("en", options).format;
const dollars = { style: "currency", currency: "USD" };
const cents = formatter(dollars);
const fractions = formatter({ ...dollars, maximumSignificantDigits: 3 });

export const exact = formatter();
export const compact = formatter({ notation: "compact", maximumSignificantDigits: 3 });
export const plural = (count, noun) => `${exact(count)} ${noun}${count === 1 ? "" : "s"}`;

/** A request can cost a millionth of a dollar, so a small amount keeps three digits. */
export const money = (amount) => (amount > 0 && amount < 0.1 ? fractions(amount) : cents(amount));

export function percent(share) {
  if (!Number.isFinite(share)) return NOTHING;
  return share > 0 && share < 0.001 ? "<0.1%" : `${(share * 100).toFixed(share % 1 ? 1 : 0)}%`;
}

export function duration(ms) {
  if (!Number.isFinite(ms)) return NOTHING;
  const digits = (value) => exact(Number(value.toFixed(value < 10 ? 1 : 0)));
  return ms < 1000 ? `${digits(ms)} ms` : `${digits(ms / 1000)} s`;
}

// Each takes Unix seconds, and gives the browser's time zone unless it says otherwise.
function clock(options) {
  const { format } = new Intl.DateTimeFormat(undefined, options);
  return (seconds) => format(seconds * 1000);
}

const DAY = { month: "short", day: "numeric" };
const MINUTE = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const SECOND = { ...MINUTE, second: "2-digit" };

export const date = clock({ dateStyle: "medium" });
export const utcDay = clock({ ...DAY, timeZone: "UTC" });
export const time = clock(SECOND);
export const minute = clock(MINUTE);
export const dayAndMinute = clock({ ...DAY, ...MINUTE });
export const dayAndTime = clock({ ...DAY, ...SECOND });
export const fullTime = clock({ year: "numeric", ...DAY, ...SECOND, timeZoneName: "short" });

export const now = () => Date.now() / 1000;

/** Unix seconds as the value of a `datetime-local` input, and back. */
export function toLocalInput(seconds) {
  const moment = new Date(seconds * 1000);
  moment.setTime(moment - moment.getTimezoneOffset() * 60_000);
  return (seconds && moment.toJSON()?.slice(0, 16)) || "";
}

export const fromLocalInput = (text) => (text ? Date.parse(text) / 1000 : null);

/** The name of a key, team, app or model, which a request may lack. */
export function groupName(group, name) {
  return name && !(group === "key" && name === "-") ? name : `No ${group}`;
}
