//! What the user hears of set-ups: a line for each, and a bar while a layer travels.

use std::cell::RefCell;

use indicatif::{ProgressBar, ProgressStyle};
use unladen_job::{Announcer, Transfer};

use crate::messages;

pub const ANNOUNCER: Announcer = Announcer { line: |line| messages::notice(line), transfer: show };

thread_local! {
    static BAR: RefCell<Option<ProgressBar>> = const { RefCell::new(None) };
}

fn show(transfer: Option<Transfer>) {
    let Some(Transfer { is_push, done, total }) = transfer else {
        return BAR.take().iter().for_each(ProgressBar::finish_and_clear);
    };
    let start = || {
        let style =
            ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes}, {eta} left");
        ProgressBar::new(total)
            .with_style(style.expect("the template is valid"))
            .with_message(if is_push { "pushing a layer" } else { "pulling a layer" })
    };
    BAR.with_borrow_mut(|bar| bar.get_or_insert_with(start).set_position(done));
}
