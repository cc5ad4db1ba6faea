// Proposals, and the page on which one is decided. That page shows one proposal, which never
// changes, so no refresh can move another under the pointer.

import { call } from "./api.js";
import { h } from "./dom.js";
import { badge, card, code, heading, link, loadPage, pager, quiet, table, time } from "./parts.js";
import { summary, terms } from "./proposal.js";
import { t } from "./words.js";

const rows = ({ items }) =>
  table(items, (it) => it.proposal_id, {
    proposal: (it) => link("approvals", it.proposal_id),
    state: (it) => badge(it.state),
    command: summary,
    run: (it) => code(it.run_id),
    proposed_at: (it) => time(it.proposed_at),
  });

export const list = {
  async load({ page }) {
    const [waiting, all] = await Promise.all([{ pending: true }, {}].map((it) => loadPage("jobs/proposals", page, it)));
    return { waiting, all };
  },
  render: ({ waiting, all }) => [
    heading(t("approvals")),
    card("waiting", rows(waiting)),
    card("all_proposals", rows(all)),
    pager("approvals", all),
  ],
};

export const one = {
  load: ({ id }) => call(`jobs/proposals/${id}`),
  render: (proposal, session) => [
    heading(code(proposal.proposal_id), badge(proposal.state)),
    terms(proposal),
    h("div", { class: "decision", tabindex: -1, "aria-live": "polite" }, decision(proposal, session)),
  ],
};

function decision({ proposal_id, state, decided_at, admission_id }, { role, attempt }) {
  if (state !== "pending") {
    return h("p", {}, badge(state), " ", time(decided_at), " ", admission_id && link("jobs", admission_id));
  }
  if (role !== "approver") return quiet(t("needs_approver"));
  const decide = (decision) => (event) => {
    // The buttons are about to go, and the focus should not go with them.
    event.currentTarget.parentElement.focus();
    attempt(() => call("jobs/approvals", { proposal_id, decision }));
  };
  return [
    quiet(t("approval_is_final")),
    h("button", { class: "danger", onclick: decide("deny") }, t("deny")),
    h("button", { class: "primary", onclick: decide("approve") }, t("approve")),
  ];
}
