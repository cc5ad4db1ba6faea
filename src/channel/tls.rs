//! The channel's way across a network: TLS 1.3 with raw Ed25519 keys, each end pinning the other's.
//!
//! A Pod makes its own key, and holds only the public half of the controller's. So nothing in any
//! sandbox, or in any Pod's description, lets its reader call a supervisor.

use std::{io, sync::Arc, time::Duration};

use rustix::net::sockopt;
use rustls::{
    ClientConfig, DigitallySignedStruct, DistinguishedName, Error, ServerConfig, SignatureScheme,
    client::{
        AlwaysResolvesClientRawPublicKeys, Resumption,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    crypto::{CryptoProvider, ring, verify_tls13_signature_with_raw_key},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::{
        AlwaysResolvesServerRawPublicKeys,
        danger::{ClientCertVerified, ClientCertVerifier},
    },
    sign::CertifiedKey,
    version::TLS13,
};
use serde::{Deserialize, Serialize};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector, client, server};

/// Where a supervisor listens. It lies above the ports that Linux hands out.
pub const PORT: u16 = 61_090;
/// Makes a supervisor listen, with the [`Credentials`] that it finds in [`CREDENTIALS`].
pub const LISTEN_ARGUMENT: &str = "listen";
/// The supervisor removes it before it takes any call.
pub const CREDENTIALS: &str = "/tmp/.leasebox-credentials";

/// A peer that acknowledges nothing for this long is gone.
const LONGEST_SILENCE: Duration = Duration::from_secs(15);
/// What stands before an Ed25519 seed in PKCS #8 (RFC 8410).
const PKCS8_HEAD: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";

#[derive(Clone, Serialize, Deserialize)]
pub struct PrivateKey(pub [u8; 32]);

/// One end's own key, and the public key of the only peer that it accepts.
#[derive(Serialize, Deserialize)]
pub struct Credentials {
    pub own: PrivateKey,
    pub peer: Vec<u8>,
}

impl PrivateKey {
    pub fn public(&self) -> Vec<u8> {
        self.certified().cert[0].to_vec()
    }

    fn certified(&self) -> Arc<CertifiedKey> {
        let key = ring::sign::any_eddsa_type(&[PKCS8_HEAD, &self.0].concat().into());
        let key = key.expect("any 32 bytes are a key");
        let public = key.public_key().expect("Ed25519 has a public key").to_vec();
        Arc::new(CertifiedKey::new(vec![public.into()], key))
    }
}

impl Credentials {
    pub async fn connect(&self, stream: TcpStream) -> io::Result<client::TlsStream<TcpStream>> {
        let mut config = ClientConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&TLS13])
            .map_err(io::Error::other)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Pinned(self.peer.clone())))
            .with_client_cert_resolver(Arc::new(AlwaysResolvesClientRawPublicKeys::new(
                self.own.certified(),
            )));
        config.resumption = Resumption::disabled();
        let name = ServerName::from(stream.peer_addr()?.ip());
        TlsConnector::from(Arc::new(config)).connect(name, tuned(stream)?).await
    }

    pub async fn accept(&self, stream: TcpStream) -> io::Result<server::TlsStream<TcpStream>> {
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&TLS13])
            .map_err(io::Error::other)?
            .with_client_cert_verifier(Arc::new(Pinned(self.peer.clone())))
            .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(self.own.certified())));
        config.send_tls13_tickets = 0;
        TlsAcceptor::from(Arc::new(config)).accept(tuned(stream)?).await
    }
}

fn provider() -> Arc<CryptoProvider> {
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, but it is the one built in")]
    Arc::new(ring::default_provider())
}

/// A lost node closes no connection, so the kernel has to find that out.
fn tuned(stream: TcpStream) -> io::Result<TcpStream> {
    stream.set_nodelay(true)?;
    sockopt::set_socket_keepalive(&stream, true)?;
    sockopt::set_tcp_keepidle(&stream, LONGEST_SILENCE / 3)?;
    sockopt::set_tcp_keepintvl(&stream, LONGEST_SILENCE / 6)?;
    sockopt::set_tcp_user_timeout(&stream, LONGEST_SILENCE.as_millis() as u32)?;
    Ok(stream)
}

#[derive(Debug)]
struct Pinned(Vec<u8>);

impl Pinned {
    fn is(&self, presented: &CertificateDer<'_>) -> Result<(), Error> {
        (**presented == *self.0).then_some(()).ok_or(rustls::CertificateError::UnknownIssuer.into())
    }
}

/// What rustls asks of a verifier at either end.
macro_rules! pinned_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer<'_>,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            Err(rustls::PeerIncompatible::Tls12NotOffered.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            _: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            let algorithms = provider().signature_verification_algorithms;
            verify_tls13_signature_with_raw_key(message, &self.0.as_slice().into(), signature, &algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ED25519]
        }

        fn requires_raw_public_keys(&self) -> bool {
            true
        }
    };
}

impl ServerCertVerifier for Pinned {
    pinned_signatures!();

    fn verify_server_cert(
        &self,
        presented: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.is(presented).map(|()| ServerCertVerified::assertion())
    }
}

impl ClientCertVerifier for Pinned {
    pinned_signatures!();

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        presented: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.is(presented).map(|()| ClientCertVerified::assertion())
    }
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpListener;

    use super::*;

    fn credentials(own: u8, peer: u8) -> Credentials {
        Credentials { own: PrivateKey([own; 32]), peer: PrivateKey([peer; 32]).public() }
    }

    async fn meet(client: Credentials, server: Credentials) -> bool {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let stream = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let (accepted, _) = listener.accept().await.unwrap();
        tokio::try_join!(client.connect(stream), server.accept(accepted)).is_ok()
    }

    #[tokio::test]
    async fn each_end_accepts_the_pinned_key_and_no_other() {
        let (controller, pod, other_pod) = (1, 2, 3);
        assert!(meet(credentials(controller, pod), credentials(pod, controller)).await);
        assert!(!meet(credentials(controller, pod), credentials(other_pod, controller)).await);
        assert!(!meet(credentials(other_pod, pod), credentials(pod, controller)).await);
        assert!(!meet(credentials(pod, pod), credentials(pod, controller)).await);
    }
}
