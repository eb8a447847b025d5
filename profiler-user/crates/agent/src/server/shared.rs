//! What every route is given.

use std::sync::Arc;

use axum::extract::State;
use tokio::sync::Semaphore;

use super::access::Access;
use crate::history::Past;

pub struct Shared {
    pub history: Box<dyn Past>,
    pub access: Access,
    pub group_by: Vec<String>,
    pub sources: formats::SourceFinder,
    pub queries: Arc<Semaphore>,
}

pub type Served = State<Arc<Shared>>;
