// Readiness, and what is enabled.

import { call } from "./api.js";
import { badge, card, code, columns, facts, heading, problem, table, time } from "./parts.js";
import { t } from "./words.js";

const enabled = (is) => badge(is ? "enabled" : "disabled");

export const list = {
  // Each load probes the engine.
  refreshMs: 10_000,
  async load() {
    const [health, readiness, classes, stats] = await Promise.all([
      call("health").catch((error) => (error.status === 503 ? error.body : Promise.reject(error))),
      call("jobs/readiness", {}),
      call("classes"),
      // Counting needs the engine, and this page matters most when that is away.
      call("stats").catch(() => null),
    ]);
    return { health, readiness, classes, stats };
  },
  render: ({ health, readiness, classes, stats }, session) => [
    heading(t("overview")),
    columns(
      card(
        "sandboxes",
        facts({
          readiness: badge(health.ok ? "ready" : "unavailable"),
          reason: !health.ok && problem(health),
          containers: stats && `${stats.total_containers} / ${health.max_containers}`,
          engine: health.docker_version,
          image: code(health.image_reference),
          pinning: enabled(health.image_pinned),
        }),
      ),
      card(
        "jobs",
        facts({
          feature: enabled(session.jobs_enabled),
          readiness: badge(readiness.status),
          reason: readiness.status !== "ready" && problem(readiness),
          checked_at: time(readiness.checked_at),
        }),
      ),
    ),
    card(
      "classes",
      table(classes.items, ({ metadata }) => metadata.name, {
        class: ({ metadata }) => code(metadata.name),
        image: ({ spec }) => code(spec.image),
        network: ({ spec }) => code(spec.network.mode),
        cpu: ({ spec }) => spec.resources.cpu,
        memory: ({ spec }) => spec.resources.memory,
        pool: ({ spec }) => spec.pool?.size ?? 0,
        plain_commands: ({ spec }) => enabled(spec.jobs.allowExec),
        executables: ({ spec }) => code(spec.jobs.executables.join(", ")),
      }),
    ),
  ],
};
