//! nbdkit's command lines, with nbdkit as the judge.

use super::{EXT4, LIBNBD};
use crate::harness::Need::Tool;
use crate::harness::{Shell, cases};

/// Asserts that both servers make the client print `expected`.
fn both(sh: &Shell, arguments: &str, script: &str, expected: &str) {
    for program in ["nbdkit", "unladen disk nbdkit"] {
        sh.prints(
            &format!(
                r#"rm -f image sock pid; truncate -s 1M image; echo old >log
                {program} -U sock -P pid {arguments} | cat; await test -s pid; trap 'kill $(cat pid)' EXIT
                uri=nbd+unix:///?socket=sock client "{script}""#
            ),
            expected,
        );
    }
}

cases! {
    #[needs(LIBNBD, Tool("nbdkit"))]
    fn memory_and_file_behave_as_there(sh: &Shell) {
        let shared = "connect('a').pwrite(b'x', 0); h = connect('b')
print(h.get_size(), h.pread(1, 0)[0], h.can_multi_conn(), h.get_structured_replies_negotiated())";
        both(sh, "memory 1M", shared, "1048576 120 True True");
        both(sh, "-t 1 --no-sr memory size=2048s allocator=malloc", shared, "1048576 120 True False");
        both(sh, "file image fadvise=random cache=none", shared, "1048576 120 True True");
        both(sh, "file file=image --read-only", "print(connect().is_read_only())", "True");
    }

    #[needs(LIBNBD, Tool("nbdkit"), EXT4)]
    fn tmpdisk_gives_each_connection_its_own(sh: &Shell) {
        both(
            sh,
            "tmpdisk 64M type=ext2 label=scratch",
            "a, b = connect('n'), connect('n'); a.zero(M, 0); print(b.pread(7, 1144).decode(), b.can_multi_conn())",
            "scratch False",
        );
        both(
            sh,
            r#"tmpdisk size=0 word=hello command='printf $word >"$disk.new"; truncate -s 4K "$disk.new"; mv "$disk.new" "$disk"'"#,
            "h = connect(); print(h.get_size(), h.pread(5, 0).decode())",
            "4096 hello",
        );
    }

    #[needs(LIBNBD, Tool("nbdkit"))]
    fn the_filters_behave_as_there(sh: &Shell) {
        let offers = "h = connect(); print(h.can_fua(), h.can_flush())";
        both(sh, "--filter=fua file image", offers, "False True");
        both(sh, "--filter fua file image fuamode=discard", offers, "True True");
        let second = "h = connect(); print(outcome(connect) == 'ok')";
        both(sh, "--filter=limit memory 1M", second, "False");
        both(sh, "--filter=limit memory 1M limit=0", second, "True");
        let logged = "connect().flush(); until(lambda: '...Flush id=1 return=0' in open('log').read())
print(open('log').read().startswith('old'))";
        both(sh, "--filter=log memory 1M logfile=log", logged, "False");
        both(sh, "--filter=log --filter=limit memory logappend=true 1M logfile=log", logged, "True");
    }

    #[needs(LIBNBD, Tool("strace"))]
    fn forced_fua_flushes_every_write(sh: &Shell) {
        sh.prints(
            r#"truncate -s 1M image
            for mode in force pass; do
                strace -f -o trace -e trace=fdatasync unladen disk nbdkit -U - --filter=fua file image fuamode=$mode \
                    --run 'python3 -m nbd -u "$uri" -c "h.pwrite(bytes(9), 0); h.zero(9, 0); h.pread(9, 0)"'
                grep -c 'fdatasync(' trace || :
            done"#,
            "2 0",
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
