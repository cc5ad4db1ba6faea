//! Egress by allowlist. A sandbox has no network; the controller makes each connection for it, or
//! refuses to. The rules come from the runtime's record of the container, never from the sandbox.

mod addresses;
mod denial;
mod dialer;
mod forward;
mod greeting;
mod guard;
mod guarded;
mod tunnel;
mod upstream;

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{sync::Semaphore, task::JoinSet, time::sleep};

use self::guard::Guard;
pub use self::{
    addresses::{Resolve, SystemResolver},
    dialer::Dialer,
    guarded::Guarded,
    upstream::Upstreams,
};
use crate::{
    channel::{Broken, Call, Caller, MAX_EGRESS_CONNECTIONS, Reader, Reply, Writer, splice},
    model::{Rule, Sandbox},
};

/// What one connection holds in each direction, beside the channel's own window.
const BUFFER: usize = 64 << 10;

pub struct Egress {
    dialer: Arc<Dialer>,
    /// By sandbox id.
    guards: Mutex<HashMap<String, Arc<Guard>>>,
}

impl Egress {
    pub fn new(dialer: Dialer) -> Arc<Self> {
        Arc::new(Self { dialer: dialer.into(), guards: Mutex::default() })
    }

    /// Serves a sandbox's proxy for as long as the channel lasts, which it does not prolong.
    fn attach(self: &Arc<Self>, sandbox_id: &str, rules: Vec<Rule>, caller: Caller) {
        let (egress, id, guard) =
            (self.clone(), sandbox_id.to_owned(), Guard::new(rules, self.dialer.clone()));
        self.guards.lock().insert(id.clone(), guard.clone());
        tokio::spawn(async move {
            let _closed = accept(&guard, &caller).await;
            let mut guards = egress.guards.lock();
            if guards.get(&id).is_some_and(|latest| Arc::ptr_eq(latest, &guard)) {
                guards.remove(&id);
            }
        });
    }

    /// Adds what the sandbox may reach, and what it has tried to.
    pub fn report(&self, mut sandbox: Sandbox) -> Sandbox {
        if let Some(status) = &mut sandbox.status {
            status.egress =
                status.sandbox_id.as_ref().and_then(|id| Some(self.guards.lock().get(id)?.status()));
        }
        sandbox
    }
}

/// Keeps one call waiting for the next connection. Its connections end when it does.
async fn accept(guard: &Arc<Guard>, caller: &Caller) -> Result<(), Broken> {
    let (places, mut connections) = (Arc::new(Semaphore::new(MAX_EGRESS_CONNECTIONS)), JoinSet::new());
    loop {
        let place = places.clone().acquire_owned().await;
        let (mut writer, mut reader) = caller.open(&Call::Accept).await?;
        if let Ok(Ok(())) = reader.message::<Reply<()>>().await
            && writer.message(&()).await.is_ok()
        {
            let connection = serve(guard.clone(), writer, reader);
            connections.spawn(async move { (connection.await, drop(place)) });
        } else {
            // Only the call may have failed, and a sandbox must not be able to make this spin.
            sleep(Duration::from_millis(100)).await;
        }
        while connections.try_join_next().is_some() {}
    }
}

async fn serve(guard: Arc<Guard>, mut writer: Writer, mut reader: Reader) {
    let (near, far) = tokio::io::duplex(BUFFER);
    let proxy = async {
        forward::serve(&guard, near).await;
        Ok(())
    };
    let _ = tokio::try_join!(splice(far, &mut writer, &mut reader), proxy);
}
