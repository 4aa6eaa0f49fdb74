//! From what the user asked for to what will be done on this host.

mod decide;
mod host;
mod paths;
mod settings;

use unladen_host::user::User;

use crate::plan::Plan;
pub use decide::AUTO;
pub(crate) use host::OuterSupervisor;
pub use host::has_outer_run;
pub use settings::{Announcer, Transfer};
pub(crate) use settings::{Decision, Settings};

impl Decision {
    pub fn on_this_host(plan: &Plan) -> Self {
        let mut obstacles = decide::oversized(plan);
        if !obstacles.is_empty() {
            return Self { obstacles, ..Self::default() };
        }
        let plan = paths::resolve(plan, &mut obstacles);
        let user = plan.user.as_deref().map(User::look_up).transpose();
        let user = user.unwrap_or_else(|error| {
            obstacles.push(error);
            None
        });
        let host = host::Host::probe(&plan, user.as_ref());
        // Naming oneself needs no privilege.
        let user = user.filter(|user| host.can_change_user || !user.is_current());
        let mut decision = decide::decide(&plan, user, &host);
        decision.obstacles.splice(..0, obstacles);
        decision
    }
}
