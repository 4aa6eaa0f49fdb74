//! nbdkit's command lines, with nbdkit as the judge.

use super::{EXT4, LIBNBD, NBDINFO};
use crate::harness::Need::{self, Other, Root, Tool};
use crate::harness::{Shell, cases};

const MEMORY_LOCKING: Need = Other(
    "the right to lock memory",
    "ulimit -l 0; python3 -c 'import ctypes; exit(ctypes.CDLL(None).mlockall(2))'",
);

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

    #[needs(LIBNBD, Tool("nbdkit"))]
    fn every_allocator_and_place_for_notices_gives_a_disk(sh: &Shell) {
        let works = "h = connect(); h.pwrite(b'x', 9); expect('it holds a write', b'x', h.pread(1, 9))";
        for arguments in [
            "--log=syslog memory 1M allocator=zstd",
            "--log null -D nbdkit.backend.datapath=0 memory 1M allocator=malloc,mlock=false",
        ] {
            both(sh, arguments, works);
        }
        sh.passes(
            r#"said() { unladen disk nbdkit -U - -v --run true memory 1M "$@" 2>&1 | grep -c serving || :; }
            expect 'notices go where they are sent' '1 0 0' "$(said --log=stderr; said --log=null; said --log=syslog)"
            uri=$(unladen disk nbdkit -U sock -P pid -v --print-uri --keepalive --timeout=0 --log=stderr memory 1M 2>said)
            trap 'kill $(cat pid)' EXIT
            uri=$uri client 'connect()'
            await grep -q 'connection 1' said"#,
        );
    }

    #[needs(LIBNBD, Tool("nbdkit"))]
    fn one_client_is_served_on_a_socket_or_on_pipes_as_there(sh: &Shell) {
        for program in ["nbdkit", "unladen disk nbdkit"] {
            // A command's output must stay out of the conversation, and so must a notice under inetd.
            for line in ["exec @ memory 4M", "cat | @ memory 4M | cat", "exec @ --log=syslog memory 4M 2>&1"] {
                let line = line.replace('@', &format!("{program} -s"));
                sh.passes(&format!(
                    r#"client "
h = nbd.NBD()
h.connect_command(['sh', '-c', '{line}'])
data = os.urandom(3*M)
h.pwrite(data, 7)
assert h.pread(3*M, 7) == data
h.shutdown()""#
                ));
            }
            sh.prints(&format!("{program} -s memory 1M </dev/null 2>/dev/null | head -c 16"), "NBDMAGICIHAVEOPT");
        }
        sh.passes(
            r#"echo 'exec unladen disk nbdkit -sv tmpdisk 1M command="echo noise; truncate -s 1M \$disk" 2>&1' >inetd
            client "
h = nbd.NBD()
h.connect_command(['sh', 'inetd'])
expect('neither notices nor mkfs disturb the client', bytes(9), h.pread(9, 0))""#,
        );
    }

    #[needs(LIBNBD, Tool("nbdkit"))]
    fn a_directorys_files_are_served_by_name_as_there(sh: &Shell) {
        sh.passes("mkdir -p disks/folder; printf one >disks/a; truncate -s 4K disks/b; ln -s b disks/latest");
        let script = "
h = nbd.NBD(); h.set_opt_mode(True); h.connect_unix('sock')
names = []
h.opt_list(lambda name, _: names.append(name))
expect('the files are listed', ['a', 'b', 'latest'], sorted(names))
for _ in range(50): expect('a name is its file', b'one', connect('a').pread(3, 0))
first, second = connect('b'), connect('latest')
first.pwrite(b'x', 0)
expect('connections share it', b'x', second.pread(1, 0))
expect('it is written in place', 'x', open('disks/b').read(1))
assert all(outcome(connect, name) != 'ok' for name in ['', '..', '../image', 'folder', 'missing'])";
        both(sh, "file dir=disks", script);
        sh.passes(&format!(
            r#"uri=$(unladen disk nbdkit -U sock -P pid --print-uri file dirfd=7 7<disks)
            trap 'kill $(cat pid)' EXIT
            uri=$uri client "{script}""#
        ));
    }

    #[needs(NBDINFO)]
    fn a_descriptor_is_served_with_the_rights_that_it_was_opened_with(sh: &Shell) {
        sh.passes(
            r#"truncate -s 1M image
            is_read_only() { status unladen disk nbdkit -U - --run 'nbdinfo --is read-only "$uri"' file fd=7; }
            expect 'opened for reading' 0 "$(is_read_only 7<image)"
            expect 'and for writing too' 2 "$(is_read_only 7<>image)"
            exec 7<>image; is_read_only >/dev/null
            expect 'no lock stays with the caller' 0 "$(status unladen disk serve --file image --run true)""#,
        );
    }

    #[needs(LIBNBD, Root, Tool("nbdkit"))]
    fn another_user_serves_with_that_users_rights_as_there(sh: &Shell) {
        sh.passes("chmod 777 .");
        both(sh, "-u 65534 -g 65533 file image", "
h = connect()
assert h.is_read_only(), 'only root can write the image'
threads = Path('/proc', open('pid').read().strip(), 'task').glob('*/status')
lines = subprocess.run(['cat', *threads], capture_output=True, text=True).stdout.splitlines()
ids = {tuple(line.split()) for line in lines if line[:4] in ('Uid:', 'Gid:')}
expect('every thread has changed', {('Uid:', *['65534']*4), ('Gid:', *['65533']*4)}, ids)");
        both(sh, "-u 65534 -g 65533 tmpdisk 16M", r"
for _ in range(3): expect('each disk is formatted', b'\x53\xef', connect().pread(2, 1080))");
    }

    #[needs(LIBNBD, Tool("nbdkit"))]
    fn any_image_is_copied_on_write_and_tls_needs_no_certificates_to_be_on_as_there(sh: &Shell) {
        sh.passes(r"printf 'QFI\373' >qcow2; truncate -s 1M qcow2");
        both(sh, "--tls=on --filter=cow file qcow2", "expect('its bytes', b'QFI', connect().pread(3, 0))");
    }

    #[needs(LIBNBD, MEMORY_LOCKING)]
    fn locked_memory_is_still_given_back(sh: &Shell) {
        for arguments in ["--swap memory 1T", "memory 1T allocator=malloc,mlock=true"] {
            sh.passes(&format!(
                r#"uri=$(unladen disk nbdkit -U sock -P pid --print-uri {arguments})
                export server=$(<pid)
                uri=$uri client "
h = connect()
before = megabytes()
h.pwrite(b'x' * (32*M), G)
assert megabytes('VmLck') >= megabytes() >= before + 30
h.pread(M, G); h.pwrite(b'y', G)
expect('a page that was lent can be written', b'yx', h.pread(2, G))
h.trim(32*M, G)
assert megabytes() < before + 8" || {{ kill $server; false; }}
                kill $server; await gone $server"#
            ));
        }
    }

    #[needs(LIBNBD, Tool("nbdkit"))]
    fn a_copy_on_write_disk_hides_its_holes_and_ends_with_its_client_as_there(sh: &Shell) {
        for program in ["nbdkit", "unladen disk nbdkit"] {
            sh.passes(&format!(
                r#"rm -f sock pid; printf base >image; truncate -s 1M image
                {program} -U sock -P pid --filter=exitlast --filter=noextents --filter=cow file image
                await test -s pid; server=$(<pid)
                uri=nbd+unix:///?socket=sock client "
h = connect()
h.pwrite(b'c', 0)
connect().shutdown()
expect('the write lies over the file', b'case', h.pread(4, 0))
assert not h.can_meta_context('base:allocation') or extents(h, M) == [M, 0]"
                await gone $server
                expect 'the file is as it was' base "$(head -c 4 image)""#
            ));
        }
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
            ("--filter=xz file image", r#"the filter "xz""#),
            ("--filter=cow memory 1M", "only with file=PATH"),
            ("memory 1M allocator=slab", "allocator=slab"),
            ("memory 1M allocator=zstd,mlock=true", "only malloc has an option"),
            ("-s memory 1M", "leave out -U"),
            ("-u no-such-user memory 1M", "no-such-user"),
            ("-u nobody --run true memory 1M", "start it all as that user"),
            ("file fd=1", "a descriptor above 2"),
            ("file fd=9", "/proc/self/fd/9"),
            ("file fd=9 9>>image", "appending"),
            ("file dir=missing", "cannot list missing"),
            ("memory 1M fuamode=discard", r#""fuamode""#),
            ("--filter=log memory 1M logscript=true", r#""logscript""#),
            ("--filter=limit memory 1M limit=many", "limit=many"),
            ("file image dir=.", "needs one file"),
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
