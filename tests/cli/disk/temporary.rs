//! Disks by export name, and their quotas.

use super::{EXT4, LIBNBD, NBDINFO, STORES};
use crate::harness::Need::{LoopDevices, Root, Tool};
use crate::harness::cases;

cases! {
    #[needs(LIBNBD)]
    fn one_name_is_one_disk_and_no_other_sees_its_bytes(sh: &Shell) {
        for store in STORES {
            sh.prints(
                &format!(r#"serve --size 4M --temporary --grace 0 {store}; client "
a, also_a, b, private = connect('a'), connect('a'), connect('A'), connect()
a.pwrite(b's' * (4*M), 0)
private.pwrite(b'p', 0)
print(also_a.pread(1, 9)[0], b.pread(4*M, 0) == bytes(4*M), connect().pread(1, 0)[0])
print(a.can_multi_conn(), private.can_multi_conn())
a.trim(2*M, 0)
a.shutdown()
also_a.shutdown()
until(lambda: 'a' not in [disk['name'] for disk in listed()])
for h in b, connect('a'):
    for offset in range(0, 4*M, 4*K): h.pwrite(b'\0', offset)
    print(h.pread(4*M, 0) == bytes(4*M))"; stop"#),
                "115 True 0 True False True True",
            );
        }
    }

    #[needs(LIBNBD)]
    fn a_client_that_reconnects_finds_its_disk_or_can_tell_that_it_has_not(sh: &Shell) {
        let visit = r#"client "
h = connect('job')
print(h.pread(1, 0)[0], h.get_export_description() == Path('identity').read_text())
Path('identity').write_text(h.get_export_description())
h.pwrite(b'\7', 0)""#;
        sh.prints(
            &format!(r#"touch identity; serve --size 1M --temporary --grace 1h; {visit}; {visit}
            stop; serve --size 1M --temporary --grace 0.3s; {visit}; client "until(lambda: not listed())"; {visit}
            grep -cE '^unladen temporary disk [0-9a-f]{{32}} with a grace of 0.3 s$' identity"#),
            "0 False 7 True 0 False 0 False 1",
        );
    }

    #[needs(LIBNBD)]
    fn a_file_keeps_its_identity_over_a_restart_unless_it_is_replaced(sh: &Shell) {
        sh.prints(
            r#"identity() { serve --file image; client "print(connect().get_export_description())"; stop; }
            truncate -s 1M image; { identity; identity; rm image; truncate -s 1M image; identity; } | uniq | wc -l"#,
            "2",
        );
    }

    #[needs(LIBNBD, NBDINFO)]
    fn names_are_data_and_are_not_listed_to_clients(sh: &Shell) {
        sh.prints(
            r#"mkdir store; serve --size 1M --temporary --store disk --dir store --log log --mkfs 'env >>environment'
            client "
names = ['../secret', '/secret', 'secret; touch hit \$(touch hit)', 'secret\n\x1b[2J\"', 'secret' + 'é' * 2045]
held = [connect(name) for name in names]
print([disk['name'] for disk in listed()] == names, held[3].get_canonical_export_name() == names[3])"
            nbdinfo --list "$uri" >list; unladen disk list sock >table; stop
            cat list environment server.log | grep -c secret || :; ls -A store; [ ! -e hit ]
            grep -vc '^20' log || :; grep -c $'\e' log table || :; wc -l <table; stat -c %a log"#,
            "True True 0 0 log:0 table:0 7 600",
        );
    }

    #[needs(LIBNBD)]
    fn asking_about_a_name_leaves_no_disk_and_the_count_of_disks_is_bounded(sh: &Shell) {
        sh.prints(
            r#"serve --size 1M --temporary --max-disks 2; client "
h = nbd.NBD()
h.set_opt_mode(True)
h.connect_unix('sock')
for name in 'abcdef':
    h.set_export_name(name)
    h.opt_info()
h.opt_abort()
until(lambda: not listed())
held = [connect('a'), connect('b')]
print(outcome(connect, 'c') != 'ok', outcome(connect, 'a'))"; cat server.log >&2"#,
            "True ok",
        )
        .says("--max-disks of 2");
    }

    #[needs(EXT4, Tool("mkfs.xfs"), Tool("nbdcopy"))]
    fn each_fresh_disk_has_a_sound_filesystem_of_its_own(sh: &Shell) {
        for (kind, check) in [("ext4", "e2fsck -fn"), ("XFS", "xfs_repair -nf")] {
            sh.prints(
                &format!(r#"serve --size 16G --temporary --mkfs {kind} --label '$my disk' --quota 8M
                for n in 1 2 3; do nbdcopy "$uri" $n; {check} $n >&2; blkid -p -o value -s UUID $n; done | sort -u | wc -l
                blkid -p -o value -s TYPE -s LABEL 3; stop; rm 1 2 3"#),
                &format!("3 $my disk {}", kind.to_lowercase()),
            );
        }
    }

    #[needs(Tool("mkfs.xfs"))]
    fn the_reason_that_mkfs_gives_is_passed_on(sh: &Shell) {
        sh.prints("status unladen disk serve --size 1M --mkfs mkfs.xfs --run true 2>&1 | grep -ci usage || :", "0");
        sh.prints("status unladen disk serve --size 1G --mkfs xfs --label much-too-long-a-label --run true", "125")
            .says("much-too-long-a-label");
    }

    #[needs(EXT4, Tool("nbdcopy"), Root, LoopDevices)]
    fn the_kernel_mounts_the_ext4_and_has_no_tables_to_zero(sh: &Shell) {
        sh.prints(
            r#"unladen disk serve --size 16G --mkfs ext4 --run 'nbdcopy "$uri" image'
            dumpe2fs image 2>/dev/null | grep '^Group [0-9]' | grep -vc ITABLE_ZEROED || :
            mkdir m; mount -o loop image m; echo built >m/file; cat m/file; umount m"#,
            "0 built",
        );
    }

    #[needs(LIBNBD)]
    fn a_command_formats_each_disk_once_and_its_failure_refuses_that_client(sh: &Shell) {
        sh.prints(
            r#"serve --size 1M --temporary --label hello --handshake-timeout 1s --mkfs '
                [ ! -e broken ] || { echo no luck >&2; exit 3; }
                echo >>runs; sleep 1.2; printf "$label $size" | dd of="$disk" conv=notrunc'
            client "
from concurrent.futures import ThreadPoolExecutor
print(*{h.pread(13, 0).decode() for h in ThreadPoolExecutor(4).map(connect, 'aaaa')})
Path('broken').touch()
print(outcome(connect, 'b') != 'ok')
Path('broken').unlink()
print(outcome(connect, 'b'))"; wc -l <runs; cat server.log >&2"#,
            "hello 1048576 True ok 2",
        )
        .says("failed with exit status: 3: no luck");
    }

    #[needs(LIBNBD)]
    fn a_full_quota_stops_only_new_blocks_until_a_trim_or_a_disks_end(sh: &Shell) {
        for store in STORES {
            sh.prints(
                &format!(r#"serve --size 1G --temporary --quota 4M {store}; client "
a, b, data = connect('a'), connect(), os.urandom(M)
print(outcome(a.pwrite, data * 5, 0), outcome(a.pwrite, data * 3, 0), outcome(b.pwrite, data, 0))
print(outcome(a.pwrite, b'x', 3*M), outcome(a.zero, 1, 3*M, nbd.CMD_FLAG_NO_HOLE), outcome(a.pwrite, data, 5))
print(b.pread(M, 0) == data, outcome(a.zero, 512*M, 3*M))
a.trim(4*K, 0)
print(outcome(b.pwrite, b'x', M), outcome(b.pwrite, b'x', 2*M))
b.shutdown()
until(lambda: outcome(a.pwrite, data, 9*M) == 'ok')"; stop; cat server.log >&2"#),
                "ENOSPC ok ok ENOSPC ENOSPC ok True ok ok ENOSPC",
            )
            .says("the server's quota of 4M is full");
        }
    }

    #[needs(LIBNBD, Root)]
    fn each_user_is_a_tenant(sh: &Shell) {
        sh.prints(
            r#"serve --size 1G --temporary --tenant-quota 2M; chmod 777 sock; client "
mine = [connect('a'), connect('b')]
os.seteuid(65534)
theirs = connect('c')
os.seteuid(0)
print(*[outcome(h.pwrite, bytes(1500*K), 0) for h in [*mine, theirs]], *[disk['tenant'] for disk in listed()])"
            status ordinary unladen disk list sock"#,
            "ok ENOSPC ok uid 0 uid 0 uid 65534 125",
        );
    }

    #[needs(LIBNBD, Root)]
    fn the_memory_store_has_a_quota_within_its_cgroups_limit(sh: &Shell) {
        sh.prints(
            r#"mount -t tmpfs limits /sys/fs/cgroup; mkdir /sys/fs/cgroup/memory
            echo 10485760 | tee /sys/fs/cgroup/memory.max >/sys/fs/cgroup/memory/memory.limit_in_bytes
            serve --size 1T; client "h = connect(); print(outcome(h.pwrite, bytes(6*M), 0), outcome(h.pwrite, b'x', 6*M))""#,
            "ok ENOSPC",
        );
    }
}
