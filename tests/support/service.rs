//! A deployment of which a test knows only the HTTP API.

use std::ops::Deref;

use super::{Api, Run, Server, choice, items, text};

/// The one at `LEASEBOX_TEST_URL`, or else a server of the test's own.
pub enum Service {
    Given(Api),
    Own(Box<Server>),
}

impl Service {
    #[track_caller]
    pub fn start() -> Self {
        match choice("URL") {
            Some(url) => {
                Self::Given(Api::new(&url, &choice("TOKEN").expect("LEASEBOX_TEST_TOKEN is set too")))
            }
            None => Self::Own(Server::start().into()),
        }
    }
}

impl Deref for Service {
    type Target = Api;

    fn deref(&self) -> &Api {
        match self {
            Self::Given(api) => api,
            Self::Own(server) => server,
        }
    }
}

impl Drop for Service {
    /// Ends this test's runs in a deployment that goes on.
    fn drop(&mut self) {
        let Self::Given(api) = self else { return };
        let Some(leases) = api.try_send("GET", "/v1/leases", b"").ok().filter(|reply| reply.status == 200)
        else {
            return;
        };
        for lease in items(&leases.json()["items"]) {
            let id = text(&lease["run_id"]);
            if id.starts_with(&api.tag) && lease["status"] == "running" {
                Run { api: api.clone(), id, uid: text(&lease["uid"]), owner: text(&lease["owner"]) }
                    .release();
            }
        }
    }
}
