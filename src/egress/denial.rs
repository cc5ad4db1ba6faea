//! Why a command does not get its connection, in words that reach it.

use axum::{
    http::StatusCode,
    response::{IntoResponse, Response},
};
use hyper::ext::ReasonPhrase;

use crate::model::Destination;

#[derive(Debug, PartialEq)]
pub enum Denial {
    NotListed,
    PrivateAddress,
    NameMismatch,
    /// It was allowed, and failed. The text names no address and no setting's value.
    Unreachable(String),
}

impl Denial {
    pub fn unreachable(cause: impl ToString) -> Self {
        Self::Unreachable(cause.to_string())
    }

    pub fn code(&self) -> &'static str {
        match self {
            Self::NotListed => "not_listed",
            Self::PrivateAddress => "private_address",
            Self::NameMismatch => "name_mismatch",
            Self::Unreachable(_) => "unreachable",
        }
    }

    pub fn response(&self, to: &Destination) -> Response {
        let why = match self {
            Self::NotListed => "is not in network.allow of this sandbox's class",
            Self::PrivateAddress => "resolves to a private address, and its rule lacks allowPrivate",
            Self::NameMismatch => "is not what the Host header names",
            Self::Unreachable(cause) => {
                return refusal(StatusCode::BAD_GATEWAY, &format!("{to} cannot be reached: {cause}"));
            }
        };
        refusal(StatusCode::FORBIDDEN, &format!("{to} {why}"))
    }
}

/// The text is in the status line too, which is all that clients show of a refused CONNECT.
pub fn refusal(status: StatusCode, text: &str) -> Response {
    let text = format!("leasebox: {text}");
    let mut response = (status, [("connection", "close")], format!("{text}\n")).into_response();
    if let Ok(phrase) = ReasonPhrase::try_from(text) {
        response.extensions_mut().insert(phrase);
    }
    response
}
