// Calls to the gateway. The admin key stays in this tab's storage, and is never in a URL.

const TIMEOUT_MS = 20_000;
const UNREACHABLE = "The gateway cannot be reached.";

/** A call that failed. `status` is zero if the gateway itself gave no answer. */
export class ApiError extends Error {
  constructor(message, { status = 0, code, param, traceId } = {}) {
    super(message);
    Object.assign(this, { status, code, param, traceId });
  }
}

export const storedKey = {
  get: () => sessionStorage.getItem("respgate.key"),
  set: (secret) => sessionStorage.setItem("respgate.key", secret),
  forget: () => sessionStorage.removeItem("respgate.key"),
};

/** The entries that have a value, as a query. One whose value is `""` asks for "none". */
export function search(query) {
  const text = new URLSearchParams(Object.entries(query).filter(([, value]) => value != null));
  return text.size ? `?${text}` : "";
}

async function refusal(response) {
  const traceId = response.headers.get("x-gateway-trace-id");
  const { error } = await response.json().catch(() => ({}));
  if (!traceId || !error?.message) {
    return new ApiError(
      `Another server answered in the gateway's place (HTTP ${response.status}).`,
    );
  }
  const message = error.message.replace(/ \(trace \w+\)$/, "");
  return new ApiError(message, { ...error, status: response.status, traceId });
}

/** The gateway's successful reply. Paths are relative, so that it may be served under a prefix. */
export async function request(path, { method, query = {}, body, signal } = {}) {
  const key = storedKey.get();
  const headers = {
    "x-app-name": "console",
    ...(key && { authorization: `Bearer ${key}` }),
    ...(body && { "content-type": "application/json" }),
  };
  const options = { method, headers, signal, body: JSON.stringify(body), cache: "no-store" };
  const response = await fetch(path + search(query), options).catch(() => {
    throw new ApiError(UNREACHABLE);
  });
  if (response.ok && response.headers.has("x-gateway-trace-id")) return response;
  throw await refusal(response);
}

export async function json(path, options = {}) {
  const response = await request(path, { ...options, signal: AbortSignal.timeout(TIMEOUT_MS) });
  return response.json().catch(() => {
    throw new ApiError(UNREACHABLE);
  });
}

export const get = (path, query) => json(path, { query });

/** Has the browser save a reply, which a link could not fetch without the key in its URL. */
export async function download(path, query, name) {
  const href = URL.createObjectURL(await (await request(path, { query })).blob());
  Object.assign(document.createElement("a"), { href, download: name }).click();
  URL.revokeObjectURL(href);
}
