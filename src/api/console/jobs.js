// Admitted jobs, with their receipts, logs and artifacts.

import { call, download } from "./api.js";
import { h, log } from "./dom.js";
import {
  badge, bytes, card, code, columns, facts, heading, link, loadPage, pager, problem, quiet, table, time,
} from "./parts.js";
import { summary, terms } from "./proposal.js";
import { t } from "./words.js";

const state = (job) => badge(job.outcome ?? job.state);
const duration = (job) => job.outcome && t("seconds", job.duration_ms / 1000);

export const list = {
  load: ({ page }) => loadPage("jobs", page),
  render: (jobs) => [
    heading(t("jobs")),
    card(
      "latest",
      table(jobs.items, (job) => job.admission_id, {
        job: (job) => link("jobs", job.admission_id),
        state,
        command: (job) => summary(job.proposal),
        run: (job) => code(job.proposal.run_id),
        duration,
        admitted_at: (job) => time(job.events[0]?.at),
      }),
    ),
    pager("jobs", jobs),
  ],
};

export const one = {
  async load({ id }, known) {
    if (known?.job.cleanup_complete) return known;
    const job = await call(`jobs/${id}`);
    const expired = (error) => (error.status === 404 ? { expired: true } : Promise.reject(error));
    return { job, logs: job.cleanup_complete && (await call(`jobs/${id}/logs`).catch(expired)) };
  },
  render: ({ job, logs }, session) => [
    heading(code(job.admission_id), state(job)),
    columns(receipt(job), ledger(job)),
    logs && [artifacts(job, session), output(logs)],
    terms(job.proposal),
  ],
};

const receipt = (job) =>
  card(
    "receipt",
    !job.outcome && !job.refusal && quiet(t("no_receipt")),
    facts({
      refused: job.refusal && problem(job.refusal),
      outcome: job.outcome && state(job),
      exit_code: job.exit_code,
      ended_by: code(job.ended_by),
      duration: duration(job),
      cleanup: job.cleanup_complete && t("cleanup_complete"),
      timeout: t("seconds", job.timeout_seconds),
      proposal: link("approvals", job.proposal.proposal_id),
      permission_mode: code(job.admission.permission_mode),
      image: code(job.admission.image_reference),
    }),
  );

const ledger = ({ events }) =>
  card("ledger", table(events, null, { step: ({ step }) => t(step), time: ({ at }) => time(at) }));

function artifacts(job, { attempt }) {
  if (job.output_withheld) return card("artifacts", problem(job.output_withheld));
  const save = (path) => {
    const address = `jobs/${job.admission_id}/artifacts/${encodeURIComponent(path)}`;
    const onclick = () => attempt(() => download(address, path.split("/").at(-1)));
    return h("button", { onclick, "aria-label": `${t("download")} ${path}` }, t("download"));
  };
  return card(
    "artifacts",
    table(job.artifacts, ({ path }) => path, {
      path: ({ path }) => code(path),
      size: ({ size }) => bytes(size),
      sha256: ({ sha256 }) => code(sha256),
      download: ({ path }) => save(path),
    }),
  );
}

function output(logs) {
  const stream = (name) => [
    h("h3", {}, name),
    logs[name] ? log(logs[name]) : quiet(t("nothing")),
    logs[`${name}_truncated`] && h("p", { class: "note" }, t("truncated")),
  ];
  return card("logs", logs.expired ? quiet(t("expired")) : ["stdout", "stderr"].map(stream));
}
