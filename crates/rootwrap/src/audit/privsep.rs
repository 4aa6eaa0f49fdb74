//! Whether a service could start without the built-in filter for `privsep-helper`.

use crate::filter::{Filter, Rule, base_name};
use crate::host::ThisHost;

const HELPER: &str = "privsep-helper";
const CONTEXT: &str = "--privsep_context";

/// What to say of the built-in filter.
pub fn remark(filters: &[Filter]) -> String {
    let is_for_helper = |filter: &&Filter| {
        filter.place.is_some() && base_name(filter.executable.as_bytes()) == HELPER.as_bytes()
    };
    let own = Vec::from_iter(filters.iter().filter(is_for_helper));
    let way_out = match own.iter().find(|filter| !accepts_a_start(filter)) {
        _ if own.is_empty() => {
            "the service has no filter of its own for it, and may need this one".into()
        }
        Some(useless) => format!(
            "the service needs this, since its own filter {} accepts no real start of it",
            useless.name
        ),
        None => {
            "the service's own filters cover a start with one --config-file; if that is how it \
            is started, set allow_privsep_helper = false"
                .into()
        }
    };
    format!("{HELPER} is allowed with any arguments, which is equal to full root; {way_out}")
}

/// Tries the words that oslo.privsep sends, with the filter's own context.
fn accepts_a_start(filter: &Filter) -> bool {
    let fields: Vec<&str> = match &filter.rule {
        Rule::RegExp(patterns) => patterns.iter().map(|pattern| &*pattern.source).collect(),
        Rule::Path(fields) => fields.iter().map(String::as_str).collect(),
        _ => Vec::new(),
    };
    let context = fields.iter().skip_while(|&&field| field != CONTEXT).nth(1).unwrap_or(&"any");
    let context = context.replace("\\.", ".");
    let socket = "/tmp/tmp3fk2a9xq/privsep.sock";
    let words = [
        HELPER,
        "--config-file",
        "/etc/service/service.conf",
        CONTEXT,
        &context,
        "--privsep_sock_path",
        socket,
    ];
    filter.matches(&words.map(str::as_bytes), &ThisHost).is_ok()
}
