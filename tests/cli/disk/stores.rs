//! Where the bytes live, and what happens when that fails or fills.

use super::{LIBNBD, STORES};
use crate::harness::Need::{LoopDevices, Root, Tool};
use crate::harness::cases;

cases! {
    #[needs(LIBNBD)]
    fn trim_gives_memory_and_disk_back(sh: &Shell) {
        sh.prints(
            r#"serve --size 1T; client "
h = connect()
for offset in range(0, 256*M, 16*M): h.pwrite(b'x' * (16*M), offset * 1000)
full = megabytes()
for offset in range(0, 256*M, 16*M): h.trim(16*M - 4*K, offset * 1000)
print(full > 256, megabytes() < 30)"; stop
            mkdir store; serve --size 1G --store disk --dir store; client "
h = connect()
h.pwrite(b'x' * (16*M), 0)
[file] = [fd for fd in (process() / 'fd').iterdir() if '/store/' in os.readlink(fd)]
full = file.stat().st_blocks
h.trim(16*M, 0)
print(full >= 32*K, file.stat().st_blocks < 100, os.listdir('store'))""#,
            "True True True True []",
        );
    }

    #[needs(LIBNBD)]
    fn tiered_disks_share_one_allowance_of_memory_and_lose_nothing(sh: &Shell) {
        sh.prints(
            r#"serve --size 1G --store tiered --ram 16M --dir . --temporary; client "
disks, data = [connect('a'), connect('b')], os.urandom(4*M)
for step in range(40):
    for h in disks * 2: h.pwrite(data[step:], step * 4*M)
for step in range(40):
    for h in disks * 2: assert h.pread(4*M - step, step * 4*M) == data[step:]
print(14 < megabytes(), megabytes('VmHWM') - megabytes('RssFile') < 16 + 10)""#,
            "True True",
        );
    }

    #[needs(LIBNBD)]
    fn page_tables_do_not_grow_with_what_has_left_memory(sh: &Shell) {
        sh.prints(
            r#"serve --size 1T --store tiered --ram 2M --dir .; client "
h = connect()
for chunk in range(6000):
    for _ in range(3): h.pwrite(b'x' * (4*K), chunk * M)
print(megabytes('VmPTE') < 4)""#,
            "True",
        );
    }

    #[needs(LIBNBD)]
    fn a_base_shows_through_costs_nothing_and_is_never_written(sh: &Shell) {
        sh.prints("head -c 3000000 /dev/urandom >base; truncate -s 8M base; cp base original", "");
        for store in STORES {
            sh.prints(
                &format!(r#"serve --base base --temporary --quota 64K {store}; client "
a, b, base = connect('a'), connect('b'), open('original', 'rb').read()
print(a.pread(8*M, 0) == base, *extents(a, 8*M))
a.pwrite(b'mine', 5000)
a.zero(M, M)
print(a.pread(8*M, 0) == base[:5000] + b'mine' + base[5004:M] + bytes(M) + base[2*M:], b.pread(8*M, 0) == base)
print(*[disk['stored_bytes'] for disk in listed()])"; stop; cmp base original"#),
                "True 3002368 0 5386240 3 True True 4096 0",
            );
        }
    }

    #[needs(LIBNBD)]
    fn a_reply_in_the_socket_keeps_its_bytes_whatever_follows(sh: &Shell) {
        for store in ["--store memory", "--store tiered --ram 4M --dir ."] {
            sh.prints(
                &format!(r#"serve --size 8M --temporary --grace 0 {store}; client "
h, slow = connect('a'), Bare().go(b'a')
h.pwrite(b'1' * (192*K), 0)
slow.send(READ, 0, 192*K).send(DISCONNECT)
until(lambda: listed()[0]['connections'] == 1)
h.pwrite(b'2' * 5000, 100)
h.pwrite(b'2' * (128*K), 64*K)
print(h.pread(6000, 0) == b'1' * 100 + b'2' * 5000 + b'1' * 900)
h.shutdown()
until(lambda: not listed())
connect('other tenant').pwrite(b'3' * (8*M), 0)
print(slow.error(), slow.receive(192*K) == b'1' * (192*K))"; stop"#),
                "True 0 True",
            );
        }
    }

    #[needs(LIBNBD, Root)]
    fn a_full_filesystem_gives_enospc_and_loses_nothing(sh: &Shell) {
        for options in ["--size 1G --store disk --dir small", "--size 1G --store tiered --ram 2M --dir small", "--file small/image"] {
            sh.prints(
                &format!(r#"mkdir -p small; mount -t tmpfs -o size=4M small small; truncate -s 1G small/image
                serve {options}; client "
h, data, count = connect(), os.urandom(100*K), 0
h.zero(len(data), G - M, nbd.CMD_FLAG_NO_HOLE)
while (last := outcome(h.pwrite, data, count * len(data))) == 'ok': count += 1
print(last, count > 35, all(h.pread(len(data), n * len(data)) == data for n in [*range(count)] * 3))
print(outcome(h.pwrite, data, 0), outcome(h.pwrite, data, G - M), outcome(h.zero, 8*M, 100*M, nbd.CMD_FLAG_NO_HOLE))
h.trim(G, 0)
print(outcome(h.pwrite, data * 30, 500*M))"; stop; grep -c 'No space left' server.log"#),
                "ENOSPC True True ok ok ENOSPC ok 1",
            );
        }
    }

    #[needs(LIBNBD, Root)]
    fn provisioning_that_fails_takes_no_room_and_clears_nothing(sh: &Shell) {
        sh.prints(
            r#"mkdir small; mount -t tmpfs -o size=4M small small; serve --size 1G --store disk --dir small; client "
h = connect()
h.pwrite(b'old', 0)
print(outcome(h.zero, 8*M, 0, nbd.CMD_FLAG_NO_HOLE), h.pread(3, 0) == b'old', listed()[0]['stored_bytes'])
print(outcome(h.pwrite, b'x' * (3*M), 100*M))""#,
            "ENOSPC True 4096 ok",
        );
    }

    #[needs(LIBNBD, Root, LoopDevices)]
    fn on_a_file_flush_and_fua_are_real_and_their_failure_reaches_everyone(sh: &Shell) {
        let script = |before: &str, options: &str| format!(
            r#"rm -rf d d.image; {before} d; truncate -s 1M d/a/image; serve --file d/a/image {options}; client "
a, b = connect(), connect()
print(outcome(a.pwrite, b'x' * (64*K), 0), outcome(b.flush) == 'ok', outcome(a.flush) == 'ok')
print(outcome(a.pwrite, b'y' * (64*K), 64*K, nbd.CMD_FLAG_FUA) == 'ok', outcome(a.pread, 1, 0))"
            kill $server; status wait $server"#
        );
        sh.prints(&script("failing_disk", ""), "ok False False False ok 0");
        sh.prints(&(script("failing_disk", "--flush drop") + "; cat server.log >&2"), "ok True True True ok 125")
            .says("cannot flush d/a/image");
        sh.prints(
            r#"rm -r d d.image; disk d; truncate -s 8 d/image; sync -f d; serve --file d/image
            client "connect().pwrite(b'FUA ', 0, nbd.CMD_FLAG_FUA)"; on_disk d image | head -c 4
            client "connect().pwrite(b'more', 4); connect().flush()"; on_disk d image"#,
            "FUA FUA more",
        );
    }

    #[needs(LIBNBD, Tool("strace"))]
    fn only_a_kept_flush_reaches_the_kernel(sh: &Shell) {
        let flushes = |options: &str| format!(
            r#"truncate -s 1M image; strace -f -o trace -e trace=fsync,fdatasync,syncfs unladen disk serve {options} \
                --run 'python3 -m nbd -u "$uri" -c "h.pwrite(bytes(9), 0, 1); h.flush(); h.pwrite(bytes(9), 0)"'
            grep -c 'sync.*(' trace || :"#
        );
        sh.prints(&flushes("--size 1M --store disk"), "0");
        sh.prints(&flushes("--size 1M --store disk --flush keep"), "2");
        sh.prints(&flushes("--file image"), "2");
        sh.prints(&flushes("--file image --flush drop"), "1");
    }

    #[needs(LIBNBD, Root, LoopDevices)]
    fn a_block_device_is_served_unless_it_is_mounted(sh: &Shell) {
        sh.prints(
            r#"image_disk d; status unladen disk serve --file "$(findmnt -no SOURCE d)" --run true
            head -c 1M /dev/zero | tr '\0' x >image; device=$(losetup -f --show image); trap 'losetup -d $device' EXIT
            serve --file "$device"; client "
h = connect()
h.zero(20001, 1)
h.zero(10, 30000, nbd.CMD_FLAG_NO_HOLE)
h.flush()
print(h.get_size(), outcome(h.zero, 8*K, 64*K, nbd.CMD_FLAG_NO_HOLE | nbd.CMD_FLAG_FAST_ZERO) != 'ok', *extents(h, M))"
            stop; tr -d x <image | wc -c"#,
            "125 1048576 True 1048576 0 20011",
        )
        .says("unmounted device");
    }

    #[needs(LIBNBD)]
    fn a_file_that_is_cut_short_gives_errors_and_not_zeroes(sh: &Shell) {
        sh.prints(
            r#"head -c 8M /dev/urandom >image; serve --file image; truncate -s 3M image; client "
h, simple = connect(), connect(structured=False)
print(outcome(h.pread, 8*M, 0), outcome(h.pread_structured, 8*M, 0, lambda *_: 0, nbd.CMD_FLAG_DF), outcome(h.pread, 1, 0))
print(outcome(simple.pread, 2*M, 2*M), outcome(simple.pread, 1, 0), outcome(simple.pread, 8*M, 0) != 'ok')""#,
            "EIO EIO ok EIO ok True",
        );
        sh.prints(
            r#"head -c 1M /dev/urandom >base; serve --base base; truncate -s 256K base; client "
simple = connect(structured=False)
simple.pwrite(b'x' * (256*K), 0)
print(outcome(simple.pread, 512*K, 0), outcome(simple.pread, 256*K, 0))""#,
            "EIO ok",
        );
    }

    fn options_that_cannot_work_are_refused_with_the_way_out(sh: &Shell) {
        sh.prints(r"printf 'QFI\373' >qcow; truncate -s 1M raw; mkfifo fifo", "");
        for (options, message) in [
            ("", "give --size, --base or --file"),
            ("--size 0", "write it like 16G"),
            ("--size big", "is not a size"),
            ("--size 8E", "under 8E"),
            ("--size 1G --store tiered", "needs --ram"),
            ("--size 1G --ram 1G", "use --quota"),
            ("--size 1G --store disk --dir none", "in none: No such file"),
            ("--size 1G --store disk --dir none --temporary", "choose another --dir"),
            ("--size 1G --mkfs ''", "--mkfs is empty"),
            ("--size 1G --grace 1s", "--grace needs --temporary"),
            ("--size 1G --temporary --grace soon", "like 30s"),
            ("--size 1G --tenant-quota 1M", "use --quota"),
            ("--size 1G --temporary --mkfs nofs", "cannot run mkfs.nofs"),
            ("--size 1G --quota 0", "leave the option out"),
            ("--file raw --log raw", "into the disk's image"),
            ("--base raw -P ./raw", "into the disk's image"),
            ("--file none", "cannot serve none"),
            ("--file fifo", "neither a file nor a block device"),
            ("--file raw --temporary", "use --base"),
            ("--base qcow", "qemu-img convert"),
            ("--base raw --size 1K", "would cut off"),
            ("--base raw --mkfs ext4", "leave one out"),
            ("--size 1G --log none/log", "cannot write none/log"),
        ] {
            sh.prints(&format!("status unladen disk serve {options} --run 'echo started'"), "125").says(message);
        }
    }
}
