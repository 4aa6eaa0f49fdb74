//! This network namespace's interfaces.

use std::io;

use crate::check;

/// Lists every interface and address, as sudo does at each start, and counts the interfaces.
pub fn count_interfaces() -> io::Result<u64> {
    let (mut list, mut count) = (std::ptr::null_mut(), 0);
    // SAFETY: on success the list and all that it points to are valid until it is freed.
    unsafe {
        check(libc::getifaddrs(&mut list))?;
        for entry in std::iter::successors(list.as_ref(), |entry| entry.ifa_next.as_ref()) {
            let family = entry.ifa_addr.as_ref().map(|address| i32::from(address.sa_family));
            count += u64::from(family.is_none_or(|family| family == libc::AF_PACKET));
        }
        libc::freeifaddrs(list);
    }
    Ok(count)
}
