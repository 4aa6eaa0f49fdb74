//! Disks by export name, and their quotas.

use super::{EXT4, LIBNBD, NBDINFO, STORES};
use crate::harness::Need::{LoopDevices, Root, Tool};
use crate::harness::cases;

cases! {
    #[needs(LIBNBD)]
    fn one_name_is_one_disk_and_no_other_sees_its_bytes(sh: &Shell) {
        for store in STORES {
            sh.passes(
                &format!(r#"serve --size 4M --temporary --grace 0 {store}
                client "
a, also_a, b, private = connect('a'), connect('a'), connect('A'), connect()
a.pwrite(b's' * (4*M), 0)
private.pwrite(b'p', 0)
expect('one name is one disk', b's', also_a.pread(1, 9))
assert b.pread(4*M, 0) == bytes(4*M), 'another name is another disk'
expect('no name is a disk for one connection', b'\0', connect().pread(1, 0))
assert a.can_multi_conn()
assert not private.can_multi_conn()
a.trim(2*M, 0)
a.shutdown()
also_a.shutdown()
until(lambda: 'a' not in [disk['name'] for disk in listed()])
for h in b, connect('a'):
    for offset in range(0, 4*M, 4*K): h.pwrite(b'\0', offset)
    assert h.pread(4*M, 0) == bytes(4*M), 'reused blocks hold nothing old'"
                stop"#),
            );
        }
    }

    #[needs(LIBNBD)]
    fn a_client_that_reconnects_finds_its_disk_or_can_tell_that_it_has_not(sh: &Shell) {
        sh.passes(r#"
            visit() {
                client "
h = connect('job')
is_same = h.get_export_description() == Path('identity').read_text()
print(f'byte={h.pread(1, 0)[0]} same_identity={is_same}')
Path('identity').write_text(h.get_export_description())
h.pwrite(b'\7', 0)"
            }
            touch identity
            serve --size 1M --temporary --grace 1h
            expect 'a first visit' 'byte=0 same_identity=False' "$(visit)"
            expect 'a visit within the grace' 'byte=7 same_identity=True' "$(visit)"
            stop
            serve --size 1M --temporary --grace 0.3s
            expect 'a visit after a restart' 'byte=0 same_identity=False' "$(visit)"
            client "until(lambda: not listed())"
            expect 'a visit after the grace' 'byte=0 same_identity=False' "$(visit)"
            expect 'the form of the identity' 1 "$(grep -cE '^unladen temporary disk [0-9a-f]{32} with a grace of 0.3 s$' identity)""#);
    }

    #[needs(LIBNBD)]
    fn a_file_keeps_its_identity_over_a_restart_unless_it_is_replaced(sh: &Shell) {
        sh.passes(
            r#"identity() {
                serve --file image
                client "print(connect().get_export_description())"
                stop
            }
            truncate -s 1M image
            first=$(identity)
            expect 'a restart keeps the identity' "$first" "$(identity)"
            rm image
            truncate -s 1M image
            replaced=$(identity)
            expect 'a new file has another' 0 "$(status test "$replaced" != "$first")""#,
        );
    }

    #[needs(LIBNBD, NBDINFO)]
    fn names_are_data_and_are_not_listed_to_clients(sh: &Shell) {
        sh.passes(
            r#"mkdir store
            serve --size 1M --temporary --store disk --dir store --log log --mkfs 'env >>environment'
            client "
names = ['../secret', '/secret', 'secret; touch hit \$(touch hit)', 'secret\n\x1b[2J\"', 'secret' + 'é' * 2045]
held = [connect(name) for name in names]
expect('the owner can list the names', names, [disk['name'] for disk in listed()])
expect('a client hears its own name', names[3], held[3].get_canonical_export_name())"
            nbdinfo --list "$uri" >list
            unladen disk list sock >table
            stop
            expect 'no name reaches a client, mkfs or stderr' 1 "$(status grep secret list environment server.log)"
            expect 'no name becomes a file' '' "$(ls -A store)"
            expect 'no name is run' 1 "$(status test -e hit)"
            expect 'no name breaks a line of the log' 1 "$(status grep -v '^20' log)"
            expect 'no escape gets through' 1 "$(status grep $'\e' log table)"
            expect 'no name breaks a line of the table' 7 "$(wc -l <table)"
            expect 'the log is private' 600 "$(stat -c %a log)""#,
        );
    }

    #[needs(LIBNBD)]
    fn asking_about_a_name_leaves_no_disk_and_the_count_of_disks_is_bounded(sh: &Shell) {
        sh.passes(
            r#"serve --size 1M --temporary --max-disks 2
            client "
h = nbd.NBD()
h.set_opt_mode(True)
h.connect_unix('sock')
for name in 'abcdef':
    h.set_export_name(name)
    h.opt_info()
h.opt_abort()
until(lambda: not listed())
held = [connect('a'), connect('b')]
assert outcome(connect, 'c') != 'ok', 'a third disk is refused'
expect('another connection to the first', 'ok', outcome(connect, 'a'))"
            cat server.log >&2"#,
        )
        .says("--max-disks of 2");
    }

    #[needs(EXT4, Tool("mkfs.xfs"), Tool("nbdcopy"))]
    fn each_fresh_disk_has_a_sound_filesystem_of_its_own(sh: &Shell) {
        for (kind, check) in [("ext4", "e2fsck -fn"), ("XFS", "xfs_repair -nf")] {
            sh.passes(
                &format!(r#"serve --size 16G --temporary --mkfs {kind} --label '$my disk' --quota 8M
                for n in 1 2 3; do
                    nbdcopy "$uri" $n
                    {check} $n >&2
                done
                expect 'each has its own UUID' 3 "$(blkid -p -o value -s UUID 1 2 3 | sort -u | wc -l)"
                expect 'the label' '$my disk' "$(blkid -p -o value -s LABEL 3)"
                expect 'the type' "$(tr A-Z a-z <<<{kind})" "$(blkid -p -o value -s TYPE 3)"
                stop
                rm 1 2 3"#),
            );
        }
    }

    #[needs(Tool("mkfs.xfs"))]
    fn the_reason_that_mkfs_gives_is_passed_on(sh: &Shell) {
        sh.passes(
            r#"expect 'mkfs fails on so small a disk' 125 "$(status unladen disk serve --size 1M --mkfs mkfs.xfs --run true 2>said)"
            expect 'its usage text is left out' 1 "$(status grep -i usage said)""#,
        );
        sh.prints("status unladen disk serve --size 1G --mkfs xfs --label much-too-long-a-label --run true", "125")
            .says("much-too-long-a-label");
    }

    #[needs(EXT4, Tool("nbdcopy"), Root, LoopDevices)]
    fn the_kernel_mounts_the_ext4_and_has_no_tables_to_zero(sh: &Shell) {
        sh.passes(
            r#"unladen disk serve --size 16G --mkfs ext4 --run 'nbdcopy "$uri" image'
            dumpe2fs image 2>/dev/null | grep '^Group [0-9]' >groups
            expect 'no group has a table to zero' 1 "$(status grep -v ITABLE_ZEROED groups)"
            mkdir m
            mount -o loop image m
            echo built >m/file
            expect 'it holds a file' built "$(cat m/file)"
            umount m"#,
        );
    }

    #[needs(LIBNBD)]
    fn a_command_formats_each_disk_once_and_its_failure_refuses_that_client(sh: &Shell) {
        sh.passes(
            r#"serve --size 1M --temporary --label hello --handshake-timeout 1s --mkfs '
                [ ! -e broken ] || { echo no luck >&2; exit 3; }
                echo >>runs; sleep 1.2; printf "$label $size" | dd of="$disk" conv=notrunc'
            client "
from concurrent.futures import ThreadPoolExecutor
expect('each client waits for the formatted disk', [b'hello 1048576'] * 4,
    [h.pread(13, 0) for h in ThreadPoolExecutor(4).map(connect, 'aaaa')])
Path('broken').touch()
assert outcome(connect, 'b') != 'ok', 'a failure refuses the client'
Path('broken').unlink()
expect('the next attempt', 'ok', outcome(connect, 'b'))"
            expect 'each of two disks was formatted once' 2 "$(wc -l <runs)"
            cat server.log >&2"#,
        )
        .says("failed with exit status: 3: no luck");
    }

    #[needs(LIBNBD)]
    fn a_full_quota_stops_only_new_blocks_until_a_trim_or_a_disks_end(sh: &Shell) {
        for store in STORES {
            sh.passes(
                &format!(r#"serve --size 1G --temporary --quota 4M {store}
                client "
a, b, data = connect('a'), connect(), os.urandom(M)
expect('more than the quota at once', 'ENOSPC', outcome(a.pwrite, data * 5, 0))
expect('most of the quota', 'ok', outcome(a.pwrite, data * 3, 0))
expect('the rest, on another disk', 'ok', outcome(b.pwrite, data, 0))
expect('writing a new block', 'ENOSPC', outcome(a.pwrite, b'x', 3*M))
expect('provisioning a new block', 'ENOSPC', outcome(a.zero, 1, 3*M, nbd.CMD_FLAG_NO_HOLE))
expect('overwriting', 'ok', outcome(a.pwrite, data, 5))
assert b.pread(M, 0) == data, 'reading'
expect('zeroing a hole', 'ok', outcome(a.zero, 512*M, 3*M))
a.trim(4*K, 0)
expect('one new block after a trim of one', 'ok', outcome(b.pwrite, b'x', M))
expect('a second', 'ENOSPC', outcome(b.pwrite, b'x', 2*M))
b.shutdown()
until(lambda: outcome(a.pwrite, data, 9*M) == 'ok')"
                stop
                cat server.log >&2"#),
            )
            .says("the server's quota of 4M is full");
        }
    }

    #[needs(LIBNBD, Root)]
    fn each_user_is_a_tenant(sh: &Shell) {
        sh.passes(
            r#"serve --size 1G --temporary --tenant-quota 2M
            chmod 777 sock
            client "
mine = [connect('a'), connect('b')]
os.seteuid(65534)
theirs = connect('c')
os.seteuid(0)
expect('a write within the quota', 'ok', outcome(mine[0].pwrite, bytes(1500*K), 0))
expect('the disks of a user share it', 'ENOSPC', outcome(mine[1].pwrite, bytes(1500*K), 0))
expect('another user has its own', 'ok', outcome(theirs.pwrite, bytes(1500*K), 0))
expect('the tenants', ['uid 0', 'uid 0', 'uid 65534'], [disk['tenant'] for disk in listed()])"
            expect 'another user cannot list the disks' 125 "$(status ordinary unladen disk list sock)""#,
        );
    }

    #[needs(LIBNBD, Root)]
    fn the_memory_store_has_a_quota_within_its_cgroups_limit(sh: &Shell) {
        sh.passes(
            r#"mount -t tmpfs limits /sys/fs/cgroup
            mkdir /sys/fs/cgroup/memory
            echo 10485760 | tee /sys/fs/cgroup/memory.max >/sys/fs/cgroup/memory/memory.limit_in_bytes
            serve --size 1T
            client "
h = connect()
expect('6M of the 10M', 'ok', outcome(h.pwrite, bytes(6*M), 0))
expect('one byte more', 'ENOSPC', outcome(h.pwrite, b'x', 6*M))
others = [connect() for _ in range(7)]
assert outcome(connect) != 'ok', 'connections are bounded by memory too'"
            stop
            mkdir shm; mount -t tmpfs shm shm
            serve --size 1T --store disk --dir shm
            client "expect('a tmpfs is memory too', 'ENOSPC', outcome(connect().pwrite, bytes(7*M), 0))"
            stop
            serve --size 1T --store disk --dir .
            client "
h = connect()
stored = next(n for n in range(20000) if outcome(h.pwrite, b'x', n * M) != 'ok')
expect('and so are the records of scattered blocks', 10240, stored)""#,
        );
    }
}
