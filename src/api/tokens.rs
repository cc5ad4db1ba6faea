//! The two bearer tokens, and which of them a route takes.

use axum::{
    Extension,
    extract::{Request, State},
    http::{HeaderMap, header},
    middleware::Next,
    response::Response,
};
use subtle::ConstantTimeEq;

use crate::model::{Reason, Result, job::Role};

/// Held as hashes, so that comparing takes the same time whatever the length offered.
#[derive(Clone, Copy)]
pub struct Tokens {
    runner: [u8; 32],
    approver: Option<[u8; 32]>,
}

impl Tokens {
    pub fn new(runner: &str, approver: Option<&str>) -> Self {
        Self { runner: hash(runner), approver: approver.map(hash) }
    }

    fn role_in(self, headers: &HeaderMap) -> Option<Role> {
        let (scheme, token) = headers.get(header::AUTHORIZATION)?.as_bytes().split_at_checked(7)?;
        let offered = scheme.eq_ignore_ascii_case(b"bearer ").then(|| hash(token.trim_ascii()))?;
        let is = |known: [u8; 32]| bool::from(offered.ct_eq(&known));
        is(self.runner).then_some(Role::Runner).or(self.approver.is_some_and(is).then_some(Role::Approver))
    }
}

fn hash(token: impl AsRef<[u8]>) -> [u8; 32] {
    blake3::hash(token.as_ref()).into()
}

/// Runs before any of the body is read.
pub async fn authenticate(
    State(tokens): State<Tokens>,
    mut request: Request,
    next: Next,
) -> Result<Response> {
    let role = tokens.role_in(request.headers());
    let role = role.ok_or_else(|| Reason::Unauthorized.error("the bearer token is missing or wrong"))?;
    request.extensions_mut().insert(role);
    Ok(next.run(request).await)
}

pub async fn authorize(
    State(roles): State<&'static [Role]>,
    Extension(role): Extension<Role>,
    request: Request,
    next: Next,
) -> Result<Response> {
    match role {
        _ if roles.contains(&role) => Ok(next.run(request).await),
        Role::Runner => Err(Reason::Forbidden.error("this needs the approver token")),
        Role::Approver => Err(Reason::Forbidden.error("the approver token only reads and approves")),
    }
}
