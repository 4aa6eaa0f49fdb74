//! A server stores blocks for two tenants, on several threads, until each is refused.

use unladen_quota::{Full, Quota};

const BLOCK: u64 = 4096;

fn store_until_refused(tenant: &Quota) -> Full {
    loop {
        match tenant.charge(BLOCK) {
            // The block stays stored, so its bytes stay charged.
            Ok(block) => block.detach(),
            Err(full) => return full,
        }
    }
}

fn main() {
    let server = Quota::new("server", 1 << 30);
    let tenants = [server.child("small", 64 << 20), server.child("large", 4 << 30)];
    std::thread::scope(|scope| {
        for tenant in tenants.iter().cycle().take(4) {
            scope.spawn(move || println!("{}: {}", tenant.name(), store_until_refused(tenant)));
        }
    });
    println!("{} bytes are stored", server.used());
    drop(tenants);
    println!("{} once the tenants have gone", server.used());
}
