//! The functions for which `unladen` would load the C math library at the start of every job.
//!
//! Its build script has the linker send their callers here. No other program is affected.

// SAFETY: only a linker that is told to wrap these functions gives the names any meaning.
#[unsafe(no_mangle)]
extern "C" fn __wrap_log(number: f64) -> f64 {
    libm::log(number)
}

// SAFETY: as above.
#[unsafe(no_mangle)]
extern "C" fn __wrap_log2(number: f64) -> f64 {
    libm::log2(number)
}

// SAFETY: as above.
#[unsafe(no_mangle)]
extern "C" fn __wrap_pow(base: f64, exponent: f64) -> f64 {
    libm::pow(base, exponent)
}
