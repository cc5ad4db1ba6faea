// The sandboxes of live runs, and what happened to each.

import { call } from "./api.js";
import { h } from "./dom.js";
import { badge, card, code, columns, facts, heading, link, table, time } from "./parts.js";
import { t } from "./words.js";

const readiness = ({ conditions }) => conditions.find(({ type }) => type === "Ready");

function state(status) {
  const ready = readiness(status);
  return ready?.status === "True" ? badge("ready") : badge(ready?.reason ?? "starting", "wary");
}

export const list = {
  load: () => call("sandboxes"),
  render: ({ items }) => [
    heading(t("sandboxes")),
    card(
      "live",
      table(items, ({ spec }) => spec.runId, {
        run: ({ spec }) => link("sandboxes", spec.runId),
        state: ({ status }) => state(status),
        class: ({ spec }) => code(spec.class),
        owner: ({ spec }) => code(spec.owner),
        restarts: ({ status }) => status.restarts,
        last_event: ({ status }) => status.events?.at(-1).reason,
        lease_ends: ({ status }) => time(status.leaseExpiresAt),
      }),
    ),
  ],
};

export const one = {
  load: ({ id }) => call(`sandboxes/${id}`),
  render: ({ spec, status }) => [
    heading(code(spec.runId), state(status)),
    columns(
      card(
        "run",
        facts({
          state: readiness(status)?.message,
          remedy: status.remedy,
          user: code(spec.uid),
          owner: code(spec.owner),
          workdir: code(spec.workdir),
          lease: t(status.lease),
          lease_ends: time(status.leaseExpiresAt),
          restarts: status.restarts,
        }),
      ),
      card(
        "container",
        facts({
          class: code(spec.class),
          image: code(status.image),
          network: code(status.network),
          cpu: status.limits?.cpu,
          memory: status.limits?.memory,
          pids: status.limits?.pids,
          node: code(status.node),
          id: code(status.sandboxId),
        }),
      ),
    ),
    card(
      "events",
      table(status.events?.toReversed() ?? [], null, {
        time: (event) => time(event.time),
        type: (event) => badge(event.type),
        reason: (event) => event.reason,
        message: (event) => h("span", { lang: "en" }, event.message),
        count: (event) => event.count,
      }),
    ),
  ],
};
