//! Where the bytes live, and what happens when that fails or fills.

use super::{LIBNBD, STORES};
use crate::harness::Need::{LoopDevices, Root, Tool};
use crate::harness::cases;

cases! {
    #[needs(LIBNBD)]
    fn trim_gives_memory_and_disk_back(sh: &Shell) {
        sh.passes(
            r#"serve --size 1T
            client "
h = connect()
for offset in range(0, 256*M, 16*M): h.pwrite(b'x' * (16*M), offset * 1000)
assert megabytes() > 256, 'writes take memory'
for offset in range(0, 256*M, 16*M): h.trim(16*M - 4*K, offset * 1000)
assert megabytes() < 30, 'trims give it back'"
            stop
            mkdir store
            serve --size 1G --store disk --dir store
            client "
h = connect()
h.pwrite(b'x' * (16*M), 0)
[file] = [fd for fd in (process() / 'fd').iterdir() if '/store/' in os.readlink(fd)]
assert file.stat().st_blocks >= 32*K, 'a write takes blocks'
h.trim(16*M, 0)
assert file.stat().st_blocks < 100, 'a trim gives them back'
expect('the file has no name', [], os.listdir('store'))""#,
        );
    }

    #[needs(LIBNBD)]
    fn tiered_disks_share_one_allowance_of_memory_and_lose_nothing(sh: &Shell) {
        sh.passes(
            r#"serve --size 1G --store tiered --ram 16M --dir . --temporary
            client "
disks, data = [connect('a'), connect('b')], os.urandom(4*M)
for step in range(40):
    for h in disks * 2: h.pwrite(data[step:], step * 4*M)
for step in range(40):
    for h in disks * 2: assert h.pread(4*M - step, step * 4*M) == data[step:], 'nothing is lost'
assert megabytes() > 14, 'the allowance is used'
assert megabytes('VmHWM') - megabytes('RssFile') < 16 + 10, 'the peak is near one allowance'""#,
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
    fn a_full_quota_is_not_enospc_where_block_status_shows_no_hole(sh: &Shell) {
        sh.passes(
            r#"head -c 1M /dev/urandom >base
            serve --base base --size 2M --quota 4K
            client "
h, simple = connect(), connect(structured=False)
h.pwrite(b'x', 0)
expect('over the data of the base', 'EIO', outcome(h.pwrite, b'x', 8*K))
expect('in a hole', 'ENOSPC', outcome(h.pwrite, b'x', M))
expect('for a client that was promised nothing', 'ENOSPC', outcome(simple.pwrite, b'x', 8*K))""#,
        );
    }

    #[needs(LIBNBD)]
    fn a_base_shows_through_costs_nothing_and_is_never_written(sh: &Shell) {
        sh.passes("head -c 3000000 /dev/urandom >base; truncate -s 8M base; cp base original");
        for store in STORES {
            sh.passes(
                &format!(r#"serve --base base --temporary --quota 64K {store}
                client "
a, b, base = connect('a'), connect('b'), open('original', 'rb').read()
assert a.pread(8*M, 0) == base, 'the base shows through'
DATA, HOLE = 0, 3
expect('so does its hole', [3002368, DATA, 5386240, HOLE], extents(a, 8*M))
a.pwrite(b'mine', 5000)
a.zero(M, M)
assert a.pread(8*M, 0) == base[:5000] + b'mine' + base[5004:M] + bytes(M) + base[2*M:], 'a disk has its changes'
assert b.pread(8*M, 0) == base, 'the other disk does not'
expect('only the written block is stored', [4*K, 0], [disk['stored_bytes'] for disk in listed()])"
                stop
                cmp base original"#),
            );
        }
    }

    #[needs(LIBNBD)]
    fn a_reply_in_the_socket_keeps_its_bytes_whatever_follows(sh: &Shell) {
        for store in ["--store memory", "--store tiered --ram 4M --dir ."] {
            sh.passes(
                &format!(r#"serve --size 8M --temporary --grace 0 {store}
                client "
h, slow = connect('a'), Bare().go(b'a')
h.pwrite(b'1' * (192*K), 0)
slow.send(READ, 0, 192*K).send(DISCONNECT)
until(lambda: listed()[0]['connections'] == 1)
h.pwrite(b'2' * 5000, 100)
h.pwrite(b'2' * (128*K), 64*K)
assert h.pread(6000, 0) == b'1' * 100 + b'2' * 5000 + b'1' * 900, 'a later read has the new bytes'
h.shutdown()
until(lambda: not listed())
connect('other tenant').pwrite(b'3' * (8*M), 0)
expect('the waiting reply has no error', 0, slow.error())
assert slow.receive(192*K) == b'1' * (192*K), 'the waiting reply has the old bytes'"
                stop"#),
            );
        }
    }

    #[needs(LIBNBD, Root)]
    fn a_full_filesystem_gives_enospc_and_loses_nothing(sh: &Shell) {
        for options in ["--size 1G --store disk --dir small --quota 1G", "--size 1G --store tiered --ram 2M --dir small --quota 1G", "--file small/image"] {
            sh.passes(
                &format!(r#"mkdir -p small
                mount -t tmpfs -o size=4M small small
                truncate -s 1G small/image
                serve {options}
                client "
h, data, count = connect(), os.urandom(100*K), 0
h.zero(len(data), G - M, nbd.CMD_FLAG_NO_HOLE)
while (last := outcome(h.pwrite, data, count * len(data))) == 'ok': count += 1
expect('the write that does not fit', 'ENOSPC', last)
assert count > 35, 'most of the room is used'
assert all(h.pread(len(data), n * len(data)) == data for n in [*range(count)] * 3), 'nothing is lost'
expect('overwriting', 'ok', outcome(h.pwrite, data, 0))
expect('writing where room was provisioned', 'ok', outcome(h.pwrite, data, G - M))
expect('provisioning more', 'ENOSPC', outcome(h.zero, 8*M, 100*M, nbd.CMD_FLAG_NO_HOLE))
h.trim(G, 0)
expect('writing after a trim', 'ok', outcome(h.pwrite, data * 30, 500*M))"
                stop
                expect 'the server says so once' 1 "$(grep -c 'No space left' server.log)""#),
            );
        }
    }

    #[needs(LIBNBD, Root)]
    fn provisioning_that_fails_takes_no_room_and_clears_nothing(sh: &Shell) {
        sh.passes(
            r#"mkdir small
            mount -t tmpfs -o size=4M small small
            serve --size 1G --store disk --dir small
            client "
h = connect()
h.pwrite(b'old', 0)
expect('provisioning too much', 'ENOSPC', outcome(h.zero, 8*M, 0, nbd.CMD_FLAG_NO_HOLE))
expect('nothing is cleared', b'old', h.pread(3, 0))
expect('nothing more is counted', 4*K, listed()[0]['stored_bytes'])
expect('the room is still free', 'ok', outcome(h.pwrite, b'x' * (3*M), 100*M))""#,
        );
    }

    #[needs(LIBNBD, Root, LoopDevices)]
    fn on_a_file_flush_and_fua_are_real_and_their_failure_reaches_everyone(sh: &Shell) {
        let on_a_failing_disk = |options: &str, flushes_succeed: &str, status: u8| format!(r#"
            rm -rf d d.image
            failing_disk d
            truncate -s 1M d/a/image
            serve --file d/a/image {options}
            client "
a, b = connect(), connect()
expect('a plain write', 'ok', outcome(a.pwrite, b'x' * (64*K), 0))
expect('a flush by another client succeeds', {flushes_succeed}, outcome(b.flush) == 'ok')
expect('a flush by the writer succeeds', {flushes_succeed}, outcome(a.flush) == 'ok')
expect('a write with FUA succeeds', {flushes_succeed}, outcome(a.pwrite, b'y' * (64*K), 64*K, nbd.CMD_FLAG_FUA) == 'ok')
expect('a read', 'ok', outcome(a.pread, 1, 0))"
            kill $server
            status wait $server >ended
            expect "the server's status" {status} "$(<ended)"
            cat server.log >&2"#);
        sh.passes(&on_a_failing_disk("", "False", 0));
        sh.passes(&on_a_failing_disk("--flush drop", "True", 125)).says("cannot flush d/a/image");
        sh.passes(
            r#"rm -r d d.image
            disk d
            truncate -s 8 d/image
            sync -f d
            serve --file d/image
            client "connect().pwrite(b'FUA ', 0, nbd.CMD_FLAG_FUA)"
            expect 'a write with FUA is on the disk' FUA "$(on_disk d image | head -c 4)"
            client "connect().pwrite(b'more', 4); connect().flush()"
            expect 'so is one that another client flushed' 'FUA more' "$(on_disk d image)""#,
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
        sh.passes(
            r#"image_disk d
            expect 'a mounted device is refused' 125 "$(status unladen disk serve --file "$(findmnt -no SOURCE d)" --run true)"
            head -c 1M /dev/zero | tr '\0' x >image
            device=$(losetup -f --show image)
            trap 'losetup -d $device' EXIT
            serve --file "$device"
            client "
h = connect()
h.zero(20001, 1)
h.zero(10, 30000, nbd.CMD_FLAG_NO_HOLE)
h.flush()
expect('the size', M, h.get_size())
assert outcome(h.zero, 8*K, 64*K, nbd.CMD_FLAG_NO_HOLE | nbd.CMD_FLAG_FAST_ZERO) != 'ok', 'fast zeroing is refused'
expect('it is all data', [M, 0], extents(h, M))"
            stop
            expect 'no more is zeroed than was asked' 20011 "$(tr -d x <image | wc -c)""#,
        )
        .says("unmounted device");
    }

    #[needs(LIBNBD)]
    fn a_file_that_is_cut_short_gives_errors_and_not_zeroes(sh: &Shell) {
        sh.passes(
            r#"head -c 8M /dev/urandom >image
            serve --file image
            truncate -s 3M image
            client "
h, simple = connect(), connect(structured=False)
expect('a structured read past the cut', 'EIO', outcome(h.pread, 8*M, 0))
expect('the same in one chunk', 'EIO', outcome(h.pread_structured, 8*M, 0, lambda *_: 0, nbd.CMD_FLAG_DF))
expect('a structured read before the cut', 'ok', outcome(h.pread, 1, 0))
expect('a simple read past the cut', 'EIO', outcome(simple.pread, 2*M, 2*M))
expect('a simple read before the cut', 'ok', outcome(simple.pread, 1, 0))
assert outcome(simple.pread, 8*M, 0) != 'ok', 'a long simple read fails'""#,
        );
        sh.passes(
            r#"head -c 1M /dev/urandom >base
            serve --base base
            truncate -s 256K base
            client "
simple = connect(structured=False)
simple.pwrite(b'x' * (256*K), 0)
expect('a read past the cut of a base', 'EIO', outcome(simple.pread, 512*K, 0))
expect('a read of what was written', 'ok', outcome(simple.pread, 256*K, 0))""#,
        );
    }

    fn options_that_cannot_work_are_refused_with_the_way_out(sh: &Shell) {
        sh.passes(r"printf 'QFI\373' >qcow; truncate -s 1M raw; mkfifo fifo");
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
