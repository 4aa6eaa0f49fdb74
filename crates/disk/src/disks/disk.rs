//! One disk, and what it is charged to.

use std::sync::Arc;
use std::time::Instant;

use unladen_quota::Quota;

use super::tenants::Tenant;
use crate::store::Store;

pub struct Disk {
    /// The same only for the same bytes.
    pub id: String,
    pub size: u64,
    pub is_read_only: bool,
    pub store: Box<dyn Store>,
    pub(super) quota: Option<Arc<Quota>>,
    pub(super) tenant: Option<Arc<Tenant>>,
    pub(super) made: Instant,
}
