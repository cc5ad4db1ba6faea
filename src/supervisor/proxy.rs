//! The proxy that commands see. It decides nothing: each connection goes to a controller as it is.

use std::{
    cell::RefCell,
    collections::VecDeque,
    io,
    net::{Ipv4Addr, SocketAddrV4},
    time::Duration,
};

use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    sync::{Notify, Semaphore},
    time::{sleep, timeout},
};

use super::{fence::Fence, ports::carry, sys};
use crate::channel::{Broken, MAX_EGRESS_CONNECTIONS, Reader, Reply, Writer};

const ADDRESS: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 3128);
/// Connections wait here while no controller is connected, or all places are taken.
const BACKLOG: u32 = 1024;
/// After this a connection is offered again, to whichever controller asks next.
const CLAIM_PATIENCE: Duration = Duration::from_secs(2);

pub struct Proxy {
    listener: TcpListener,
    places: Semaphore,
    unclaimed: RefCell<VecDeque<TcpStream>>,
    returned: Notify,
}

impl Proxy {
    /// For before the first keeper, which inherits the variables.
    pub fn start() -> io::Result<Self> {
        let socket = TcpSocket::new_v4()?;
        socket.bind(ADDRESS.into())?;
        let url = format!("http://{ADDRESS}");
        let own = format!(
            "localhost,127.0.0.1,::1,0.0.0.0,{}",
            rustix::system::uname().nodename().to_string_lossy()
        );
        for (name, value) in [("http_proxy", &url), ("https_proxy", &url), ("no_proxy", &own)] {
            sys::set_variable(name, value);
            sys::set_variable(&name.to_uppercase(), value);
        }
        sys::set_variable("NODE_USE_ENV_PROXY", "1");
        let (unclaimed, returned) = Default::default();
        let places = Semaphore::new(MAX_EGRESS_CONNECTIONS);
        Ok(Self { listener: socket.listen(BACKLOG)?, places, unclaimed, returned })
    }

    /// Gives the next connection to this call. Calls of any number of controllers may wait at once.
    pub async fn hand_over(
        &self,
        fence: &Fence,
        mut writer: Writer,
        mut reader: Reader,
    ) -> Result<(), Broken> {
        // Both are cancel safe.
        let (_place, connection) = tokio::select! {
            biased;
            () = writer.abandoned() => return Err(Broken::Closed),
            next = async { (self.places.acquire().await, self.next(fence).await) } => next,
        };
        let claim = async {
            writer.message(&Reply::Ok(())).await?;
            reader.message::<()>().await
        };
        if let Ok(Ok(())) = timeout(CLAIM_PATIENCE, claim).await {
            carry(fence, connection, writer, reader).await;
        } else {
            self.unclaimed.borrow_mut().push_back(connection);
            self.returned.notify_waiters();
        }
        Ok(())
    }

    async fn next(&self, fence: &Fence) -> TcpStream {
        loop {
            let returned = self.returned.notified();
            if let Some(connection) = self.unclaimed.borrow_mut().pop_front() {
                return connection;
            }
            // Both are cancel safe.
            let accepted =
                tokio::select! { () = returned => continue, accepted = self.listener.accept() => accepted };
            match accepted {
                Ok((connection, _)) if fence.is_open() => return connection,
                Ok(_) => {}
                // Out of descriptors or memory, most likely.
                Err(_) => sleep(Duration::from_millis(50)).await,
            }
        }
    }
}
