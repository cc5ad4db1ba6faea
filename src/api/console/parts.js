// What the pages are made of. Titles, labels and columns are keys of words.js.

import { call } from "./api.js";
import { h } from "./dom.js";
import { t } from "./words.js";

const PAGE_SIZE = 50;
const TONES = {
  good: ["ready", "Ready", "enabled", "approved", "succeeded"],
  busy: ["admitted", "starting", "running", "cleaning_up"],
  wary: ["pending", "timed_out", "Warning", "allowlist"],
  bad: ["unavailable", "denied", "refused", "failed"],
};

export const heading = (title, ...beside) =>
  h("div", { class: "heading" }, h("h1", { tabindex: -1 }, title), beside);

export const card = (title, ...content) => h("section", { key: title }, h("h2", {}, t(title)), content);

export const columns = (...cards) => h("div", { class: "columns" }, cards);

export const quiet = (...content) => h("p", { class: "quiet" }, content);

export const code = (text) => text && h("code", {}, text);

export const link = (page, id) => h("a", { href: `#/${page}/${id}` }, code(id));

export const badge = (state, tone = Object.keys(TONES).find((it) => TONES[it].includes(state))) =>
  h("span", { class: `badge ${tone ?? ""}` }, t(state));

/** Local time. Sweden's way of writing it is ISO 8601's, which reads the same in both languages. */
export const time = (at) => at && h("time", { datetime: at }, new Date(at).toLocaleString("sv-SE"));

/** In the largest unit that loses nothing. */
export function bytes(count) {
  const power = [3, 2, 1].find((it) => count > 0 && count % 1024 ** it === 0) ?? 0;
  return `${(count / 1024 ** power).toLocaleString("en")} ${["B", "KiB", "MiB", "GiB"][power]}`;
}

export const problem = ({ detail, reason_code, remediation_code }) =>
  h("div", {}, h("p", { lang: "en" }, code(reason_code), ": ", detail), quiet(t(remediation_code)));

/** Labels and their values. One with no value is left out. */
export function facts(values) {
  const given = Object.entries(values).filter(([, value]) => value || value === 0);
  const fact = ([label, value]) => h("div", { key: label }, h("dt", {}, t(label)), h("dd", {}, value));
  return h("dl", {}, given.map(fact));
}

/** `cells` has a function of an item for each column. */
export function table(items, key, cells) {
  if (!items.length) return quiet(t("nothing"));
  const titles = Object.keys(cells).map((title) => h("th", { scope: "col" }, t(title)));
  const row = (item) => h("tr", { key: key?.(item) }, Object.values(cells).map((cell) => h("td", {}, cell(item))));
  const body = h("table", {}, h("thead", {}, h("tr", {}, titles)), h("tbody", {}, items.map(row)));
  return h("div", { class: "scroll" }, body);
}

export async function loadPage(path, page, filter = {}) {
  const query = new URLSearchParams({ ...filter, limit: PAGE_SIZE + 1, offset: page * PAGE_SIZE });
  const { items } = await call(`${path}?${query}`);
  return { items: items.slice(0, PAGE_SIZE), page, hasMore: items.length > PAGE_SIZE };
}

export function pager(name, { page, hasMore }) {
  const turn = (label, to) => h("a", { key: label, href: `#/${name}?page=${to}` }, t(label));
  return h("p", { class: "pager" }, page > 0 && turn("newer", page - 1), hasMore && turn("older", page + 1));
}
