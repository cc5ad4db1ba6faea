//! The store that a deployment's runs come from.

use std::sync::Arc;

use super::{Attached, Own, Runs};
use crate::model::Check;

#[derive(Clone)]
pub enum Stores {
    Own(Own),
    Attached(Attached),
}

impl Stores {
    pub fn runs(&self) -> Arc<dyn Runs> {
        match self {
            Self::Own(own) => Arc::new(own.clone()),
            Self::Attached(attached) => Arc::new(attached.clone()),
        }
    }

    /// The store in which leases can be taken, if there is one.
    pub fn leases(&self) -> Option<Own> {
        match self {
            Self::Own(own) => Some(own.clone()),
            Self::Attached(_) => None,
        }
    }

    pub async fn checks(&self) -> Vec<Check> {
        let outcome = match self {
            Self::Own(own) => own.check().await,
            Self::Attached(attached) => attached.check().await,
        };
        vec![Check { name: "database".into(), outcome }]
    }
}
