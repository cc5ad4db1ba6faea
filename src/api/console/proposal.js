// Exactly what a proposal will run. Nothing is folded away or cut short.

import { exact, h } from "./dom.js";
import { badge, bytes, card, code, columns, facts, quiet, table, time } from "./parts.js";
import { t } from "./words.js";

/** For a row of a list, which is never where a decision is made. */
export function summary({ manifest: { command } }) {
  const characters = [...[command.executable, ...command.arguments].join(" ").slice(0, 100)];
  return code(characters.slice(0, 36).join("") + (characters.length > 36 ? "…" : ""));
}

export function terms(proposal) {
  const { manifest } = proposal;
  return [
    command(manifest.command),
    columns(mounts(proposal), network(manifest.network)),
    columns(limits(manifest), origin(proposal)),
  ];
}

function command({ executable, arguments: words, working_directory = "/home/user" }) {
  const word = (value, index) =>
    h("li", {}, h("span", {}, index ? t("argument", index) : t("executable")), value ? exact(value) : quiet(t("empty")));
  const argv = h("ol", { class: "argv" }, [executable, ...words].map(word));
  return card(
    "command",
    argv,
    facts({ working_directory: exact(working_directory) }),
    argv.querySelector("mark") && h("p", { class: "note" }, t("has_unseen")),
    argv.querySelector(".foreign") && h("p", { class: "note" }, t("has_foreign")),
  );
}

const mounts = ({ manifest, workdir }) =>
  card(
    "mounts",
    table(manifest.mounts, null, {
      source: ({ source }) => exact(source === "." ? workdir : `${workdir}/${source}`),
      target: ({ target }) => exact(target),
      access: ({ access }) => t(access),
    }),
    manifest.mounts.length > 0 && quiet(t("mounts_may_change")),
  );

const network = ({ mode, allow }) =>
  card(
    "network",
    h("p", {}, badge(mode), " ", t(`network_${mode}`)),
    allow && table(allow, null, { host: ({ host }) => exact(host), port: ({ port }) => port }),
  );

// The defaults are those of model/job/manifest.rs: a manifest is stored as it was given.
function limits({ resources, output, timeout_seconds, cancellation }) {
  const logged = ["stdout", "stderr"].filter((stream) => output[`capture_${stream}`] ?? true);
  return card(
    "limits",
    facts({
      timeout: t("seconds", timeout_seconds),
      cpu: t("cores", resources.cpu_quota_millis / 1000),
      memory: bytes(resources.memory_bytes),
      pids: resources.pids,
      max_output: bytes(resources.max_output_bytes ?? 16 * 1024 ** 2),
      grace: t("seconds", (cancellation.grace_period_millis ?? 2000) / 1000),
      logs: logged.join(", ") || t("nothing"),
    }),
  );
}

const origin = (proposal) =>
  card(
    "origin",
    facts({
      run: code(proposal.run_id),
      user: exact(proposal.uid),
      owner: exact(proposal.owner),
      class: code(proposal.class),
      image: code(proposal.image),
      proposed_at: time(proposal.proposed_at),
      digest: code(proposal.manifest_digest),
    }),
  );
