//! A tool's failure, as a result that the model reads and can act on.

use rmcp::model::{ContentBlock, IntoContents};

use crate::client;

pub type Result<T, E = Failure> = std::result::Result<T, E>;

pub struct Failure(String);

impl Failure {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }
}

impl From<client::Error> for Failure {
    fn from(error: client::Error) -> Self {
        Self(error.remedy().map_or_else(|| error.to_string(), |remedy| format!("{error}. {remedy}")))
    }
}

impl IntoContents for Failure {
    fn into_contents(self) -> Vec<ContentBlock> {
        self.0.into_contents()
    }
}
