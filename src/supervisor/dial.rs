//! Keeps a connection to the controller's socket, across the controller's restarts.

use std::{convert::Infallible, path::Path, rc::Rc, time::Duration};

use tokio::{io::AsyncWriteExt, net::UnixStream, time::sleep};

use super::Supervisor;
use crate::channel::{MOUNT, SOCKET};

const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

pub async fn forever(supervisor: &Rc<Supervisor>, secret: &str) -> Infallible {
    let socket = Path::new(MOUNT).join(SOCKET);
    let mut pause = FIRST_PAUSE;
    loop {
        if let Ok(mut connection) = UnixStream::connect(&socket).await
            && connection.write_all(secret.as_bytes()).await.is_ok()
        {
            supervisor.serve(connection).await;
        }
        sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}
