//! The kernel's client, in a guest that has nbd.ko. The links are in `fixtures/links.sh`.

use super::{EXT4, LIBNBD};
use crate::harness::Need::{self, Other, Tool};
use crate::harness::cases;
use crate::sweeps::GUEST;

/// Debian's stock kernel, which on Debian 12 is 6.1.
const OLDER_GUEST: Need = Other(
    "a guest with the stock kernel",
    "IN_GUEST_KERNEL=linux-image-amd64 $PROJECT/tools/in-guest true",
);

pub fn in_guest(script: &str) -> String {
    format!(
        "cat >guest.sh <<'END_OF_SCRIPT'\n. $FIXTURES/helpers.sh; . $FIXTURES/links.sh\n{script}\nEND_OF_SCRIPT
        IN_GUEST_TIMEOUT=190 $PROJECT/tools/in-guest env FIXTURES=$FIXTURES bash -euo pipefail guest.sh"
    )
}

cases! {
    #[needs(GUEST, Tool("nbdkit"), Tool("qemu-nbd"))]
    fn a_device_holds_the_bytes_of_any_server_with_or_without_tls(sh: &Shell) {
        sh.passes("unladen disk certs pki --host localhost --client builder 2>&-; unladen disk certs other 2>&-; install -Dt bare pki/ca-cert.pem; head -c 3M /dev/urandom >data");
        sh.passes(
            &in_guest(r#"try() {
                device=$(unladen disk attach "$@")
                dd if=data of=$device bs=1M oflag=direct status=none
                dd if=$device bs=1M count=3 iflag=direct status=none | cmp - data
                unladen disk detach $device
                cmp -n 3M image data
                truncate -s 0 image
                truncate -s 8M image
                expect "no device is left after $*" 0 "$(attached)"
            }
            truncate -s 8M image
            serve --file image
            try -C 3 $uri
            stop

            serve_tcp --file image --tls-certificates pki --tls-verify-peer
            with="nbds://localhost:$port/?tls-certificates"
            expect 'without TLS' 125 "$(status unladen disk attach nbd://localhost:$port)"
            expect 'with another authority' 125 "$(status unladen disk attach "$with=other")"
            expect "without a client's certificate" 125 "$(status unladen disk attach "$with=bare")"
            expect 'with another host name' 125 "$(status unladen disk attach "$with=pki&tls-hostname=stranger")"
            try "$with=pki/clients/builder"
            stop

            nbdkit -U theirs file image
            try 'nbd+unix:///?socket=theirs'
            qemu-nbd --fork -b 127.0.0.1 -f raw -x name image
            try nbd://127.0.0.1/name"#),
        )
        .says("not this server's authority")
        .says("the server wants a client-cert.pem")
        .says("use one of those names")
        .says("over 3 connections")
        .says("the URI needs nbds")
        .says("could not be known again");
    }

    #[needs(GUEST, EXT4)]
    fn a_device_outlasts_a_file_servers_restart_and_is_not_detached_while_mounted(sh: &Shell) {
        sh.passes(
            &in_guest(r#"image=/dev/shm/image
            truncate -s 32M $image
            mkfs.ext4 -q $image
            mkdir m
            serve --file $image
            device=$(unladen disk attach $uri)
            mount $device m
            echo one >m/f
            sync -f m
            kill -9 $server
            wait $server || :
            serve --file $image
            echo two >>m/f
            sync -f m
            expect 'a mounted device is not detached' 125 "$(status unladen disk detach $device)"
            umount m
            unladen disk detach $device
            expect 'the writes before and after the restart are there' 'one two' "$(debugfs -R 'cat f' $image)"
            expect 'a second detach is an error' 125 "$(status unladen disk detach $device)"

            expect 'attach fails if it cannot print the device' 125 "$(status sh -c 'unladen disk attach --device /dev/nbd4 "$uri" >/dev/full')"
            expect 'detach fails if one of its devices does' 125 "$(status unladen disk detach $device /dev/nbd4)"
            expect 'but detaches the other' 0 "$(attached)"

            unladen disk attach -f -r --device /dev/nbd5 $uri >path &
            await test -s path
            expect 'the device is the one asked for' /dev/nbd5 "$(cat path)"
            expect 'it is read-only' 1 "$(cat /sys/block/nbd5/ro)"
            kill $!
            wait $!
            await none_attached

            unladen disk attach -f $uri >path2 &
            supervisor=$!
            await test -s path2
            exec 5>$(cat path2)
            echo buffered >&5
            kill -9 $server
            wait $server || :
            kill $supervisor
            serve --file $image
            wait $supervisor
            expect 'told to end, it waits for the server to write what is buffered' buffered "$(head -1 $image)""#),
        )
        .says("the device is /dev/nbd4")
        .says("unmount it first")
        .says("it is not attached");
    }

    #[needs(GUEST, Tool("nbdkit"))]
    fn a_name_keeps_its_first_address_and_a_handshake_can_be_interrupted(sh: &Shell) {
        sh.passes(
            &in_guest(r#"image=/dev/shm/image
            truncate -s 1M $image
            echo 127.0.0.1 storage >/etc/hosts
            serve_tcp --file $image
            device=$(unladen disk attach --timeout 20s nbd://storage:$port)
            echo 127.0.0.2 storage >/etc/hosts
            kill -9 $server
            wait $server || :
            serve_at -p $port --file $image
            echo written | dd of=$device conv=fsync status=none
            expect 'it reconnects to the first address' written "$(head -1 $image)"
            unladen disk detach $device
            stop

            nbdkit -U theirs sh - <<<'case $1 in open) touch /opening; sleep 100 ;; *) exit 2 ;; esac'
            env --default-signal=INT unladen disk attach -f 'nbd+unix:///?socket=theirs' &
            await test -e /opening
            kill -INT $!
            status wait $! >ended
            expect 'SIGINT ends a handshake' 130 "$(<ended)"
            expect 'no device is left' 0 "$(attached)""#),
        );
    }

    #[needs(GUEST, EXT4, Tool("mkfs.xfs"))]
    fn a_scratch_gives_the_blocks_of_deleted_files_back(sh: &Shell) {
        sh.passes(&in_guest(
            r#"mount -t tmpfs top /mnt; cd /mnt; mkdir w
            job='for n in 1 2 3; do dd if=/dev/urandom of=w/$n bs=1M count=16 oflag=direct status=none; done
                stored() { unladen disk list --json - | grep stored_bytes | head -n1 | tr -dc 0-9; }
                full=$(stored); rm w/?; until [ $(stored) -lt $((full - 45000000)) ]; do sleep 0.1; done'
            for format in '' '--mkfs xfs'; do
                serve --size 512M --temporary $format
                timeout 80 unladen run --scratch "w,store=$uri" -- sh -ec "$job"
                stop
            done"#,
        ));
    }

    #[needs(GUEST, EXT4)]
    fn a_scratch_keeps_results_without_privilege_and_leaves_nothing(sh: &Shell) {
        sh.passes(
            &in_guest(r#"mount -t tmpfs top /mnt
            cd /mnt
            mkdir w
            echo old >w/source
            serve --size 64M --temporary
            job='cd w; cat source; echo junk >junk; rm -rf out; mkdir out; cp /bin/true out/t; chmod 4755 out/t; mknod out/n c 1 3'
            expect 'the job sees the real files' old "$(unladen run --scratch "w,store=$uri" --keep w/out -- sh -ec "$job")"
            expect 'only the kept path is new' 'out source' "$(ls w)"
            expect 'a device node is not kept' t "$(ls w/out)"
            expect 'nor is a setuid bit' 755 "$(stat -c %a w/out/t)"
            expect 'no device is left' 0 "$(attached)"
            await no_disks

            expect 'the job runs on the second server' old \
                "$(unladen run --scratch "w,store=nbd://127.0.0.1:9,store=$uri,trust=true" --keep w/out -- sh -ec "$job")"
            expect 'with trust the setuid bit is kept' 4755 "$(stat -c %a w/out/t)"
            expect 'and so is the device node' 'n t' "$(ls w/out)"

            unladen run --scratch "w,store=$uri" -- sh -c 'echo x >w/x; touch started; exec sleep 100' &
            await test -e started
            expect 'a running job has one device' 1 "$(attached)"
            kill -9 $!
            await none_attached
            await no_disks

            expect "the status is the job's" 3 \
                "$(status unladen run --scratch "w,store=$uri" --keep-on-failure -- sh -c 'echo clue >w/x; exit 3' 2>said)"
            holder=$(sed -n 's/.*run: kill //p' said)
            expect 'the held scratch has what the job wrote' clue "$(cat /proc/$holder/root/mnt/w/x)"
            expect 'its device stays attached' 1 "$(attached)"
            kill $holder
            await none_attached
            await no_disks"#),
        )
        .says("add trust=true")
        .says("in the job's memory cgroup");
    }

    #[needs(GUEST, EXT4, Tool("nbdkit"))]
    fn a_disk_that_may_be_someone_elses_is_not_written(sh: &Shell) {
        sh.passes(
            &in_guest(r#"mkdir w
            try() { status unladen run --scratch "w,store=$1" -- echo started; }
            nbdkit -U theirs --filter=log memory 64M logfile=$PWD/log
            expect "nbdkit's disk is refused" 125 "$(try 'nbd+unix:///?socket=theirs')"
            serve --size 64M --log log2
            expect 'so is a shared one of ours' 125 "$(try $uri)"
            stop
            expect 'nbdkit was asked once' 1 "$(grep -c Connect log)"
            expect 'neither disk was written' 1 "$(status grep -E 'Write|Zero|Trim' log log2)"
            expect 'no server answers' 125 "$(try nbd://127.0.0.1:9,store=nbd://127.0.0.2:9)"
            serve --size 64M --temporary
            expect 'an ordinary user is refused' 125 "$(status ordinary unladen run --scratch "w,store=$uri" -- echo started)"
            expect 'no device is left' 0 "$(attached)""#),
        )
        .says("may be someone else's")
        .says("trying another server")
        .says("Connection refused")
        .says("root");
    }

    #[needs(GUEST, EXT4, Tool("tc"))]
    fn a_cut_link_costs_a_job_only_time(sh: &Shell) {
        sh.passes(
            &in_guest(r#"serve_remotely --size 64M --temporary --mkfs ext4
            start_churning store=$uri >verdict
            for way in all requests replies; do
                for seconds in 0.5 5; do
                    cut_link $way $seconds
                    await_a_round
                done
            done
            stop_churning
            expect 'the job read back all that it wrote' intact "$(<verdict)"
            expect 'no device is left' 0 "$(attached)"
            await no_disks"#),
        )
        .says("reconnected to the same disk");
    }

    #[needs(GUEST, EXT4, Tool("tc"))]
    fn a_disk_that_is_gone_fails_the_job_and_says_so(sh: &Shell) {
        sh.passes(
            &in_guest(r#"options='--size 64M --temporary'
            serve_remotely $options --grace 60s
            start_churning store=$uri
            kill -9 $server
            wait $server || :
            serve_remotely $options
            status wait $job >ended
            expect 'a server that restarted fails the run' 125 "$(<ended)"
            await none_attached

            unladen disk certs pki --host 10.9.0.1 2>&-
            stop
            serve_remotely $options --grace 3s --tls-certificates pki
            unladen run --scratch "w,store=nbds://10.9.0.1/?tls-certificates=$PWD/pki" -- sh -c 'echo x >w/x; touch up; exec sleep 100' &
            until [ -e up ] || gone $!; do sleep 0.2; done
            unladen disk detach --force $(dirname /sys/block/nbd*/pid | cut -d/ -f4)
            status wait $! >ended
            expect 'a forced detach fails the run' 125 "$(<ended)"
            await none_attached

            start_churning store=nbd://10.9.0.1
            ip -n storage link set far down
            status wait $job >ended
            expect 'a link that stays down fails the run' 125 "$(<ended)"
            await none_attached"#),
        )
        .says("detached by someone else")
        .says("came back with a different disk")
        .says("did not come back in time");
    }

    #[needs(LIBNBD)]
    fn a_write_on_a_connection_that_was_replaced_is_never_stored(sh: &Shell) {
        sh.passes(
            r#"serve --size 1M
            client '
def claiming(client, generation):
    link = Bare()
    link.socket.sendall(b"\0\0\0\3")
    assert link.option(0x756E6C31, struct.pack(">4Q", 0, client, generation, 0)) == link.option(7, bytes(6)) == 1
    return link
old, other = claiming(1, 0).send(WRITE, 0, 4, data=b"ol"), claiming(2, 0)
expect("the new connection can write", 0, claiming(1, 1).send(WRITE, 0, 4, data=b"new!").error())
try: old.socket.sendall(b"d!")
except BrokenPipeError: pass
assert old.is_closed(), "the old connection is ended"
expect("another client can still read", 0, other.send(READ, 0, 4).error())
expect("the late write is not stored", b"new!", other.receive(4))'"#,
        );
    }

    fn what_cannot_be_attached_is_refused_with_the_way_out(sh: &Shell) {
        for (arguments, message) in [
            ("attach http://host/disk", "nbd://"),
            ("attach nbd+unix:///name", "socket="),
            ("attach -C 0 nbd://localhost", "from 1 to 64"),
            ("attach --device /dev/sda nbd://localhost", "like /dev/nbd0"),
            ("detach /dev/null", "like /dev/nbd0"),
            ("detach /dev/null /dev/zero", "/dev/zero"),
        ] {
            sh.prints(&format!("status unladen disk {arguments}"), "125").says(message);
        }
    }

    #[needs(OLDER_GUEST, EXT4)]
    fn a_job_in_another_network_namespace_gets_its_disk_or_the_real_cause(sh: &Shell) {
        let script = in_guest(r#"mkdir w; modprobe nbd; serve --size 64M --temporary
            job=(unladen run --scratch w,store=$uri -- echo started)
            expect 'beside the host' started "$(unshare --net "${job[@]}")"
            if printf '%s\n' "$(uname -r)" 6.4 | sort -CV; then
                expect 'cut off from it' 125 "$(status unshare --net --pid --fork --mount-proc "${job[@]}" 2>said)"
                grep -q "host's network namespace" said
            fi"#);
        sh.passes(&format!("export IN_GUEST_KERNEL=linux-image-amd64; {script}"));
    }

    #[needs(GUEST)]
    fn a_kernel_without_nbd_is_named_before_the_job_starts(sh: &Shell) {
        sh.prints(
            &in_guest("rm /run/sbin/modprobe; mkdir w; serve --size 64M --temporary
                status unladen run --scratch w,store=$uri -- echo started"),
            "125",
        )
        .says("modprobe nbd");
    }
}
