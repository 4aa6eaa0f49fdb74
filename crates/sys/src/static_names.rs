//! Looking names up in a statically linked program.
//!
//! glibc would load the host's NSS modules, which are built for the host's own glibc and can crash
//! another. So it is held to the files and DNS, which are built in, and `getent` is asked for the rest.

use std::ffi::{OsStr, c_char};
use std::process::{Command, Stdio};
use std::sync::Once;

const IS_STATIC: bool = cfg!(all(target_feature = "crt-static", target_env = "gnu"));

/// Call it before any look-up.
pub(crate) fn prepare() {
    unsafe extern "C" {
        fn __nss_configure_lookup(database: *const c_char, sources: *const c_char) -> i32;
    }
    static ONCE: Once = Once::new();
    if IS_STATIC {
        ONCE.call_once(|| {
            let users = [c"passwd", c"group", c"initgroups"].map(|database| (database, c"files"));
            for (database, sources) in users.into_iter().chain([(c"hosts", c"files dns")]) {
                // SAFETY: both are C strings, and no look-up can start until this has finished.
                unsafe { __nss_configure_lookup(database.as_ptr(), sources.as_ptr()) };
            }
        });
    }
}

/// The host's own answer, if this program is static and the host has a `getent`.
pub(crate) fn ask_host(database: &str, key: impl AsRef<OsStr>) -> Option<String> {
    let mut getent = IS_STATIC.then(|| Command::new("/usr/bin/getent"))?;
    let (mut answer, said) = std::io::pipe().ok()?;
    getent.env_clear().args([database, "--"]).arg(key).stdin(Stdio::null()).stderr(Stdio::null());
    let mut child = getent.stdout(said).spawn().ok()?;
    drop(getent);
    let text = std::io::read_to_string(&mut answer);
    // Its status is lost if SIGCHLD is ignored, and it prints nothing when it fails.
    let _ = child.wait();
    text.ok()?.lines().next().map(String::from)
}
