//! Figures as people read them.

/// A duration to about three digits, in the unit that suits it.
pub fn seconds(time: f64) -> String {
    match time {
        ..0.9995e-3 => format!("{:.0} µs", time * 1e6),
        ..1.0 => format!("{:.1} ms", time * 1e3),
        ..100.0 => format!("{time:.2} s"),
        ..600.0 => format!("{time:.0} s"),
        ..7200.0 => format!("{:.0} min", time / 60.0),
        _ => format!("{:.1} h", time / 3600.0),
    }
}

/// A count, with commas between the thousands.
pub fn number(count: u64) -> String {
    match count {
        ..1000 => count.to_string(),
        _ => format!("{},{:03}", number(count / 1000), count % 1000),
    }
}

/// A count and its noun, which must have a regular plural.
pub fn counted(count: u64, noun: &str) -> String {
    let ending = match count {
        1 => "",
        _ if noun.ends_with("sh") || noun.ends_with('s') => "es",
        _ => "s",
    };
    format!("{} {noun}{ending}", number(count))
}

/// A number of cores, which may be a fraction.
pub fn cores(count: f64) -> String {
    let count = (count * 100.0).round() / 100.0;
    format!("{count} core{}", if count == 1.0 { "" } else { "s" })
}
