//! From a name to addresses, and which of those are not the public internet's.

use std::{
    io,
    net::{IpAddr, Ipv4Addr},
};

use async_trait::async_trait;

use crate::model::Host;

#[async_trait]
pub trait Resolve: Send + Sync {
    async fn resolve(&self, name: &str) -> io::Result<Vec<IpAddr>>;
}

/// The controller's own resolver, but for the names that the operator has fixed.
pub struct SystemResolver {
    pub fixed: Vec<(Host, IpAddr)>,
}

#[async_trait]
impl Resolve for SystemResolver {
    async fn resolve(&self, name: &str) -> io::Result<Vec<IpAddr>> {
        let fixed = self.fixed.iter().filter(|(host, _)| matches!(host, Host::Name(it) if it == name));
        match Vec::from_iter(fixed.map(|(_, address)| *address)) {
            none if none.is_empty() => {
                Ok(tokio::net::lookup_host((name, 0)).await?.map(|it| it.ip()).collect())
            }
            addresses => Ok(addresses),
        }
    }
}

pub fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(v4) => {
            let is_special = matches!(
                v4.octets(),
                // "This network", carriers' NAT, protocol assignments, benchmarks, multicast and above.
                [0, ..] | [100, 64..=127, ..] | [192, 0, 0, _] | [198, 18..=19, ..] | [224..=255, ..]
                // Azure's host agent, the one metadata service at a public address.
                | [168, 63, 129, 16]
            );
            !(is_special
                || v4.is_loopback()
                || v4.is_private()
                || v4.is_link_local()
                || v4.is_documentation())
        }
        IpAddr::V6(v6) => match v6.segments() {
            // NAT64 leads to the IPv4 address in the last 32 bits.
            [0x64, 0xff9b, 0, 0, 0, 0, ..] => is_public(Ipv4Addr::from_bits(v6.to_bits() as u32).into()),
            // Teredo and other protocol assignments, documentation, and 6to4.
            [0x2001, ..0x200 | 0xdb8, ..] | [0x2002, ..] => false,
            [first, ..] => (0x2000..0x3fff).contains(&first),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_spelling_makes_an_inner_address_public() {
        let inner = "0.0.0.0 127.9.9.9 10.0.0.1 172.31.0.1 192.168.0.1 169.254.0.1 100.100.0.1 255.255.255.255 \
                     :: ::1 fe80::1 fd00::1 ff02::1 ::ffff:127.0.0.1 ::10.0.0.1 64:ff9b::10.0.0.1 2002:a00:1::";
        let public = "172.32.0.1 100.128.0.1 ::ffff:11.0.0.1 64:ff9b::11.0.0.1 2600::1";
        for (addresses, expected) in [(inner, false), (public, true)] {
            for address in addresses.split_whitespace() {
                assert_eq!(is_public(address.parse().unwrap()), expected, "{address}");
            }
        }
    }
}
