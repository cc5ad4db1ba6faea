// Signing in, choosing the page from the address, and keeping it fresh.

import { Problem, call, token } from "./api.js";
import * as approvals from "./approvals.js";
import { h, update } from "./dom.js";
import * as jobs from "./jobs.js";
import * as overview from "./overview.js";
import { heading, quiet } from "./parts.js";
import * as sandboxes from "./sandboxes.js";
import { language, switchLanguage, t } from "./words.js";

const SECTIONS = { overview, sandboxes, jobs, approvals };
const ADDRESS = /^#\/(overview|sandboxes|jobs|approvals)(?:\/(\w[\w.-]*))?(?:\?page=(\d{1,6}))?$/;
const REFRESH_MS = 2000;
const MAX_COUNT = 9;

const [header, alert, main] = ["header", "#alert", "main"].map((it) => document.querySelector(it));

/** Who is signed in, and how many proposals wait. */
let session;
/** The page in view: its address and data, and what went wrong in loading it or acting on it. */
let visit;
let timer;
let latestRefresh;

function navigate() {
  const [, section = "overview", id, page = 0] = location.hash.match(ADDRESS) ?? [];
  const view = (id && SECTIONS[section].one) || SECTIONS[section].list;
  visit = { section, id, page: Number(page), view, focused: document.activeElement };
  draw();
  refresh();
}

async function refresh() {
  clearTimeout(timer);
  const mine = (latestRefresh = Symbol());
  if (!token.get() || document.hidden) return;
  const loaded = {};
  try {
    loaded.session = await loadSession();
    loaded.data = await visit.view.load(visit, visit.data);
  } catch (error) {
    loaded.error = error;
  }
  if (mine !== latestRefresh) return;
  if (loaded.error?.status === 401) return signOut(loaded.error);
  session = loaded.session ?? session;
  // What was last seen stays through an outage, but not once the server says that it is gone.
  if (!loaded.error || loaded.error.status < 500) visit.data = loaded.data;
  visit.loadError = loaded.error;
  timer = setTimeout(refresh, visit.view.refreshMs ?? REFRESH_MS);
  draw();
}

async function loadSession() {
  const identity = await call("whoami");
  const pending = `jobs/proposals?pending=true&limit=${MAX_COUNT + 1}`;
  const waiting = identity.jobs_enabled ? await call(pending).then(({ items }) => items.length, () => 0) : 0;
  return { ...identity, waiting };
}

async function attempt(action) {
  const during = visit;
  during.actionError = await action().then(() => undefined, (error) => error);
  refresh();
}

function signIn(event) {
  event.preventDefault();
  const given = event.currentTarget.querySelector("input").value.trim();
  // A header could not carry anything else.
  if (!/^[ -~]+$/.test(given)) return signOut(new Problem(401));
  token.set(given);
  refresh();
}

function signOut(error) {
  token.forget();
  session = undefined;
  navigate();
  visit.loadError = error;
  draw();
}

function draw() {
  document.documentElement.lang = language();
  document.title = session ? `${t(visit.section)} · leasebox` : "leasebox";
  update(header, bar());
  const error = visit.actionError ?? visit.loadError;
  update(alert, error && h("p", {}, explain(error)));

  // A job's logs can be long, and do not change.
  const inputs = JSON.stringify([language(), session?.role, visit.data]);
  if (visit.drawn === inputs) return;
  visit.drawn = inputs;
  const content = visit.data && visit.view.render(visit.data, { ...session, attempt });
  update(main, session ? h("div", { key: location.hash }, content) : signInForm());
  focusNewPage();
}

/** Unless the reader has moved on while it loaded. */
function focusNewPage() {
  const start = main.querySelector("input") ?? main.querySelector("h1");
  const isIdle = [visit.focused, document.body].includes(document.activeElement);
  if (start !== visit.start && isIdle) start?.focus();
  visit.start = start;
}

function explain(error) {
  if (!(error instanceof Problem)) return String(error);
  if (!error.status) return t("no_answer");
  if (error.status === 401) return t("wrong_token");
  return error.body.reason_code === "feature_disabled" ? t("enable_docker_sandbox") : error.message;
}

function bar() {
  const count = session?.waiting > MAX_COUNT ? `${MAX_COUNT}+` : session?.waiting;
  const tab = (name) =>
    h(
      "a",
      { href: `#/${name}`, "aria-current": name === visit.section && "page" },
      t(name),
      name === "approvals" && session.waiting > 0 && h("span", { class: "badge wary" }, count),
    );
  const translate = () => {
    switchLanguage();
    draw();
  };
  return [
    h("strong", {}, h("img", { src: "icon.svg", alt: "" }), "leasebox"),
    h("nav", {}, session && Object.keys(SECTIONS).map(tab)),
    session && quiet(t(`role_${session.role}`)),
    h("button", { key: "language", onclick: translate, lang: t("other_language_tag") }, t("other_language")),
    session && h("button", { onclick: () => signOut() }, t("sign_out")),
  ];
}

// The field has no name, so no submission could put the token in an address.
const signInForm = () =>
  h(
    "form",
    { onsubmit: signIn },
    heading(t("sign_in")),
    h("label", {}, t("token"), h("input", { type: "password", autocomplete: "off", required: "" })),
    quiet(t("token_help")),
    h("button", { class: "primary" }, t("sign_in")),
  );

addEventListener("hashchange", navigate);
document.addEventListener("visibilitychange", refresh);
navigate();
