// The HTTP client. The script's URL contains the token, so all routes share its prefix.
const BASE_URL = document.currentScript.src.replace(/\/toolbar\.js.*$/, "");

class ServerUnreachableError extends Error {
  message = "Pliant does not answer. Is `pliant serve` running, and is this page allowed?";
}

async function sendRequest(path, body) {
  const options = body ? { method: "POST", body: JSON.stringify(body) } : {};
  const response = await fetch(BASE_URL + path, options).catch(() => {
    throw new ServerUnreachableError();
  });
  if (!response.ok) throw new Error((await response.json()).message);
  return response;
}

const requestJson = async (path, body) => (await sendRequest(path, body)).json();

// Calls `onEvent` for each server-sent event. If the connection drops, it returns without an
// error, and the caller detects that by the missing `done` event.
async function readEvents(response, onEvent) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let partialFrame = "";
  for (let chunk; (chunk = (await reader.read().catch(() => ({}))).value);) {
    const frames = (partialFrame + chunk).split("\n\n");
    partialFrame = frames.pop();
    for (const frame of frames) {
      const [, id, name, data] = frame.match(/^id: (\d+)\nevent: (\w+)\ndata: (.*)$/s) ?? [];
      if (name) onEvent(Number(id), name, JSON.parse(data));
    }
  }
}

const hasHotReload = () =>
  document.querySelector('script[src*="@vite/client"]') ||
  Object.keys(window).some((name) => /^(webpackHotUpdate|TURBOPACK|__NUXT__|__VUE_HMR)/.test(name));

// A plain reload would load style sheets and scripts from the browser's cache.
async function reloadPage() {
  const assets = performance
    .getEntriesByType("resource")
    .filter((entry) => ["link", "script", "css"].includes(entry.initiatorType))
    .filter((entry) => entry.name.startsWith(`${location.origin}/`));
  await Promise.allSettled(
    assets.map(async (entry) => (await fetch(entry.name, { cache: "reload" })).blob()),
  );
  location.reload();
}
