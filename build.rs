//! Leaves the C library as the only one to load: `libgcc_s` and `libm` would each add to the start
//! of every job.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("CARGO_CFG_TARGET_ENV").is_ok_and(|libc| libc == "gnu") {
        println!("cargo::rustc-link-lib=static:-bundle=gcc_eh");
        println!("cargo::rustc-link-arg-bin=unladen=-Wl,--wrap=log,--wrap=log2,--wrap=pow");
    }
}
