//! nbdkit's command lines, with nbdkit as the judge.

use super::{EXT4, LIBNBD};
use crate::harness::Need::Tool;
use crate::harness::{Shell, cases};

/// Asserts that the client's script passes with both servers.
fn both(sh: &Shell, arguments: &str, script: &str) {
    for program in ["nbdkit", "unladen disk nbdkit"] {
        sh.passes(&format!(
            r#"rm -f image sock pid
            truncate -s 1M image
            echo old >log
            {program} -U sock -P pid {arguments} | cat
            await test -s pid
            trap 'kill $(cat pid)' EXIT
            uri=nbd+unix:///?socket=sock client "{script}""#
        ));
    }
}

cases! {
    #[needs(LIBNBD, Tool("nbdkit"))]
    fn memory_and_file_behave_as_there(sh: &Shell) {
        let shared = |is_structured: &str| format!("
connect('a').pwrite(b'x', 0)
h = connect('b')
expect('the size', M, h.get_size())
expect('every name is the same disk', b'x', h.pread(1, 0))
assert h.can_multi_conn()
expect('replies are structured', {is_structured}, h.get_structured_replies_negotiated())");
        both(sh, "memory 1M", &shared("True"));
        both(sh, "-t 1 --no-sr memory size=2048s allocator=malloc", &shared("False"));
        both(sh, "file image fadvise=random cache=none", &shared("True"));
        both(sh, "file file=image --read-only", "assert connect().is_read_only()");
    }

    #[needs(LIBNBD, Tool("nbdkit"), EXT4)]
    fn tmpdisk_gives_each_connection_its_own(sh: &Shell) {
        both(sh, "tmpdisk 64M type=ext2 label=scratch", "
a, b = connect('n'), connect('n')
a.zero(M, 0)
expect('the other connection still has its label', b'scratch', b.pread(7, 1144))
assert not b.can_multi_conn()");
        let command = r#"command='printf $word >"$disk.new"; truncate -s 4K "$disk.new"; mv "$disk.new" "$disk"'"#;
        both(sh, &format!("tmpdisk size=0 word=hello {command}"), "
h = connect()
expect('the command sets the size', 4*K, h.get_size())
expect('the command gets the parameters', b'hello', h.pread(5, 0))");
    }

    #[needs(LIBNBD, Tool("nbdkit"))]
    fn the_filters_behave_as_there(sh: &Shell) {
        both(sh, "--filter=fua file image", "h = connect(); assert not h.can_fua(); assert h.can_flush()");
        both(sh, "--filter fua file image fuamode=discard", "h = connect(); assert h.can_fua(); assert h.can_flush()");
        both(sh, "--filter=limit memory 1M", "h = connect(); assert outcome(connect) != 'ok', 'a second client is refused'");
        both(sh, "--filter=limit memory 1M limit=0", "h = connect(); expect('a second client', 'ok', outcome(connect))");
        let logged = |is_appended: &str| format!("
connect().flush()
until(lambda: '...Flush id=1 return=0' in open('log').read())
expect('the old log stays', {is_appended}, open('log').read().startswith('old'))");
        both(sh, "--filter=log memory 1M logfile=log", &logged("False"));
        both(sh, "--filter=log --filter=limit memory logappend=true 1M logfile=log", &logged("True"));
    }

    #[needs(LIBNBD, Tool("strace"))]
    fn forced_fua_flushes_every_write(sh: &Shell) {
        sh.passes(
            r#"truncate -s 1M image
            flushes() {
                strace -f -o trace -e trace=fdatasync unladen disk nbdkit -U - --filter=fua file image fuamode=$1 \
                    --run 'python3 -m nbd -u "$uri" -c "h.pwrite(bytes(9), 0); h.zero(9, 0); h.pread(9, 0)"'
                grep -c 'fdatasync(' trace || :
            }
            expect 'force flushes the write and the zeroing' 2 "$(flushes force)"
            expect 'pass flushes neither' 0 "$(flushes pass)""#,
        );
    }

    fn anything_else_is_refused_by_name(sh: &Shell) {
        for (arguments, named) in [
            ("curl https://example.com", r#"the plugin "curl""#),
            ("--filter=cow memory 1M", r#"the filter "cow""#),
            ("memory 1M allocator=zstd", "allocator=zstd"),
            ("memory 1M fuamode=discard", r#""fuamode""#),
            ("--filter=log memory 1M logscript=true", r#""logscript""#),
            ("--filter=limit memory 1M limit=many", "limit=many"),
            ("file dir=.", r#""dir""#),
            ("file image cache=some", "cache=some"),
            ("--vsock memory 1M", "--vsock"),
            ("-o memory 1M", "'-o'"),
            ("--tls-psk=keys memory 1M", "--tls-psk"),
            ("memory", "needs a size"),
            ("file missing", "cannot serve missing"),
            ("tmpdisk 1M type=../../bin/x", "../../bin/x"),
        ] {
            sh.prints(&format!("status unladen disk nbdkit -U sock {arguments}"), "125").says(named);
        }
    }
}
