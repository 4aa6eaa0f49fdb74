//! Who may connect, and TLS.

use super::{LIBNBD, NBDINFO};
use crate::harness::Need::{Other, Root, Tool};
use crate::harness::cases;

const NETWORK_NAMESPACES: crate::harness::Need =
    Other("network namespaces", "unshare -n ip link set lo up");

/// Runs a script on a network of its own, where 192.0.2.1 and 192.0.2.2 are this host's too.
fn apart(script: &str) -> String {
    format!(
        "cat >script <<'END'
        . \"$FIXTURES/helpers.sh\"
        ip link set lo up; ip address add 192.0.2.1/32 dev lo; ip address add 192.0.2.2/32 dev lo
        {script}\nEND\nunshare -n bash -euo pipefail script"
    )
}

cases! {
    #[needs(Root, NBDINFO)]
    fn on_loopback_only_its_own_user_and_root_get_in_unless_others_are_allowed(sh: &Shell) {
        sh.passes(
            r#"other() { setpriv --reuid 7 --regid 7 --clear-groups "$@"; }
            ordinary unladen disk serve --size 1M -p 0 --run 'echo $uri >uri; nbdinfo --size $uri >own; until [ -e done ]; do sleep 0.02; done' &
            await test -s own
            expect 'root' 1048576 "$(nbdinfo --size $(<uri))"
            expect 'another user' 1 "$(status other nbdinfo --size $(<uri))"
            touch done; wait $!
            serve_tcp --size 1M --allow 127.0.0.1,::1
            expect 'with --allow' 1048576 "$(other nbdinfo --size $uri)""#,
        )
        .says("refused user 7; --allow");
    }

    #[needs(Root, crate::harness::Need::LoopDevices, Tool("qemu-nbd"), Tool("qemu-io"))]
    fn a_file_is_not_written_while_another_server_qemu_or_a_loop_device_has_it(sh: &Shell) {
        sh.passes(
            r#"truncate -s 8M image; mkfs.ext4 -q image; mkdir m
            writer() { status unladen disk serve --file image --run true; }
            for first in '--file image' '-r --file image' '--base image'; do
                serve $first
                expect "beside $first" 125 "$(writer)"
                expect "a reader beside $first" 0 "$(status unladen disk serve -r --file image --run true)"
                [[ $first = -r* ]] || expect "qemu beside $first" 1 "$(status qemu-io -f raw -c flush image)"
                stop
            done
            qemu-nbd -f raw -k $PWD/q.sock --pid-file q.pid --fork image
            expect 'beside qemu' 125 "$(writer; kill $(<q.pid))"
            await eval '[ $(writer 2>/dev/null) = 0 ]'
            mount -o loop image m
            expect 'while it is mounted' 125 "$(writer)"
            expect 'as a descriptor of the device' 125 \
                "$(status unladen disk nbdkit -U - --run true file fd=7 7<>$(findmnt -no SOURCE m))"
            umount m
            mkdir view
            unshare -m sh -c 'mount --bind . view && mount -o loop view/image m && touch mounted && exec sleep 60' &
            await test -e mounted
            expect 'or mounted in another namespace' 125 "$(writer; kill $!)""#,
        )
        .says("another server or qemu is using it")
        .says("/dev/loop");
    }

    #[needs(Root, crate::harness::Need::LoopDevices, Tool("mkfs.ext4"))]
    fn an_image_that_is_being_written_is_no_base(sh: &Shell) {
        sh.passes(
            r#"truncate -s 8M image; mkfs.ext4 -q image; mkdir m
            as_base() { status unladen disk serve --base image --run true; }
            serve --file image
            expect 'beside a writer' 125 "$(as_base)"
            stop
            mount -o loop,ro image m
            expect 'mounted for reading' 0 "$(as_base)"
            umount m; mount -o loop image m
            expect 'and for writing' 125 "$(as_base)""#,
        )
        .says("or use a copy");
    }

    #[needs(Root)]
    fn no_export_name_goes_into_another_users_file(sh: &Shell) {
        sh.passes(
            r#"echo old >theirs; chown 7 theirs
            expect 'as the log' 125 "$(status unladen disk serve --size 1M --log theirs --run true)"
            serve --size 1M
            expect 'as the list' 125 "$(status unladen disk list sock --json theirs)"
            expect 'it is as it was' '644 old' "$(stat -c %a theirs; cat theirs)""#,
        )
        .says("user 7 owns it");
    }

    #[needs(NBDINFO)]
    fn every_file_with_an_export_name_is_private(sh: &Shell) {
        sh.passes(
            r#"touch log old.html
            serve --size 1M --temporary --log log
            nbdinfo --size 'nbd+unix:///key?socket=sock' >/dev/null
            unladen disk list sock --json list.json >/dev/null
            stop
            unladen disk report log --json report.json --html old.html >/dev/null
            expect 'their modes' '600 600 600 600' "$(stat -c %a log list.json report.json old.html)""#,
        );
    }

    #[needs(Root, LIBNBD)]
    fn one_tenant_leaves_disks_and_connections_for_the_others(sh: &Shell) {
        sh.passes(
            r#"umask 0
            for limit in max-disks max-connections; do
                serve --size 1M --temporary --$limit 16
                python3 -c "$PYTHON_EXPECT"'
import nbd, os
held = []
def take():
    handle = nbd.NBD(); handle.set_export_name(f"disk{len(held)}"); handle.connect_unix("sock"); held.append(handle)
try:
    while True: take()
except nbd.Error: expect("what one tenant gets", 12, len(held))
os.setuid(7); take()'
                grep -q "has its --${limit/max/tenant} of 12" server.log
                stop
            done"#,
        );
    }

    #[needs(Root, LIBNBD)]
    fn on_loopback_a_tenant_is_a_user_whatever_its_address(sh: &Shell) {
        sh.passes(
            r#"serve_tcp --size 1M --temporary --allow 127.0.0.0/8 --tenant-disks 1
            client "
def from_address(host, name):
    stream = socket.create_connection(('127.0.0.1', $port), source_address=(host, 0))
    handle = nbd.NBD(); handle.set_export_name(name); handle.connect_socket(stream.detach())
    return handle
first = from_address('127.0.0.1', 'a')
assert outcome(from_address, '127.0.0.2', 'b') != 'ok', 'another address gets no more'
os.seteuid(7); second = from_address('127.0.0.1', 'c'); os.seteuid(0)
expect('the tenants', ['uid 0', 'uid 7'], [disk['tenant'] for disk in listed()])""#,
        );
    }

    #[needs(Root, LIBNBD)]
    fn few_descriptors_are_shared_out_too(sh: &Shell) {
        sh.passes(
            r#"umask 0
            prlimit --nofile=256 unladen disk serve --size 1M --temporary --store disk --dir . -U sock -P pid --exit-with-parent &
            await test -s pid
            uri=nbd+unix:///?socket=sock client "
held = []
while outcome(lambda: held.append(connect(f'disk{len(held)}'))) == 'ok': pass
expect('what one tenant gets', 72, len(held))
os.seteuid(7)
expect('another tenant', 'ok', outcome(connect, 'other'))""#,
        );
    }

    #[needs(LIBNBD)]
    fn a_request_of_64_mib_is_served(sh: &Shell) {
        sh.passes(
            r#"serve --size 1G --store disk --dir .
            python3 -c "$PYTHON_EXPECT"'
import nbd
handle = nbd.NBD(); handle.set_strict_mode(0); handle.connect_unix("sock")
data = b"data" * (16 << 20); handle.pwrite(data, 512)
expect("what is read back", True, handle.pread(len(data), 512) == data)'"#,
        );
    }

    #[needs(Root, LIBNBD)]
    fn a_disk_store_leaves_a_fifth_of_whatever_room_there_is_at_the_time(sh: &Shell) {
        sh.passes(
            r#"mkdir small; mount -t tmpfs -o size=20M small small
            head -c 20M /dev/zero >small/other
            serve --size 1G --store disk --dir small
            client "
h = connect()
def fill():
    h.trim(G, 0)
    return next(n for n in range(99) if outcome(h.pwrite, b'x' * M, n * M) != 'ok')
expect('on a full filesystem', 0, fill())
os.truncate('small/other', 0)
expect('once it is empty', 16, fill())
h.trim(G, 0); Path('small/other').write_bytes(bytes(10*M))
expect('once half of it is taken', 8, fill())"
            expect 'what it shows' 1 "$(unladen disk list sock | grep -c 'stores 8M of 8M')""#,
        );
    }

    #[needs(Root, LIBNBD, Tool("systemd-socket-activate"))]
    fn an_abstract_socket_is_guarded_as_loopback_is(sh: &Shell) {
        sh.passes(
            r#"systemd-socket-activate -l "@$PWD" unladen disk serve --size 1M --exit-with-parent &
            await grep -q "@$PWD" /proc/net/unix
            client "
def greeting():
    stream = socket.socket(socket.AF_UNIX); stream.connect('\0$PWD')
    return stream.recv(8)
expect('root', b'NBDMAGIC', greeting())
os.seteuid(7)
expect('another user', b'', greeting())""#,
        )
        .says("refused user 7");
    }

    #[needs(Root, NBDINFO, Other("user namespaces", "setpriv --reuid 7 unshare -U true"))]
    fn users_that_its_namespace_does_not_map_are_not_taken_for_its_own(sh: &Shell) {
        sh.passes(
            r#"chmod 777 .
            setpriv --reuid 7 unshare -U unladen disk serve --size 1M -p 0 --run 'echo $uri >uri; until [ -e done ]; do sleep 0.02; done' &
            await test -s uri
            expect 'another user' 1 "$(status setpriv --reuid 8 nbdinfo --size $(<uri))"
            touch done; wait $!"#,
        )
        .says("refused user 65534");
    }

    #[needs(Root, NETWORK_NAMESPACES, NBDINFO, Tool("ss"))]
    fn by_default_it_listens_on_loopback_alone(sh: &Shell) {
        sh.passes(
            &apart(r#"serve_at --size 1M
            expect 'the default address' nbd://localhost:10809/ "$uri"
            expect 'it serves there' 1048576 "$(nbdinfo --size nbd://localhost)"
            ss -Htln | awk '{print $4}' >addresses
            test -s addresses
            expect 'it listens nowhere else' 1 "$(status grep -v -e '^127.0.0.1:' -e '^\[::1\]:' addresses)"
            expect 'a second server cannot have the port' 125 "$(status unladen disk serve --size 1M)""#),
        )
        .says("cannot listen on 127.0.0.1:10809: Address already in use");
    }

    #[needs(Root, NETWORK_NAMESPACES, NBDINFO)]
    fn another_address_needs_an_allow_list_or_verified_tls(sh: &Shell) {
        sh.passes(
            &apart(r#"unladen disk certs pki --host 192.0.2.1
            for options in '-i 0.0.0.0' '-i ::' '-i 192.0.2.1 --tls=require --tls-certificates pki' \
                '-i 192.0.2.1 --tls=on --tls-certificates pki --tls-verify-peer' '--metrics 0.0.0.0:9810'; do
                expect "$options is refused" 125 "$(status unladen disk serve --size 1M $options --run true)"
            done
            expect 'verified TLS is enough' 1048576 \
                "$(unladen disk serve --size 1M -i 192.0.2.1 --tls-certificates pki --tls-verify-peer --run 'nbdinfo --size "$uri"')"
            serve_at --size 2M -i 0.0.0.0 --allow 10.0.0.0/8,192.0.2.2
            expect 'a listed client is served' 2097152 "$(nbdinfo --size nbd://192.0.2.2)"
            expect 'another is not' 1 "$(status nbdinfo --size nbd://192.0.2.1)"
            expect 'nor is loopback' 1 "$(status nbdinfo --size nbd://127.0.0.1)"
            cat server.log >&2"#),
        )
        .says("say who may with --allow CIDR")
        .says("refused 192.0.2.1, which --allow leaves out");
    }

    #[needs(LIBNBD)]
    fn tls_is_off_offered_or_required(sh: &Shell) {
        sh.passes(
            r#"unladen disk certs pki
            schemes_that_work() {
                serve_tcp --size 1M --tls=$1 --tls-certificates pki
                client "print(*[s for s in ('nbd', 'nbds') if outcome(connect, uri=f'{s}://localhost:$port', certificates='pki') == 'ok'])"
                stop
            }
            expect 'TLS is off' nbd "$(schemes_that_work off)"
            expect 'TLS is offered' 'nbd nbds' "$(schemes_that_work on)"
            expect 'TLS is required' nbds "$(schemes_that_work REQUIRE)""#,
        );
    }

    #[needs(LIBNBD)]
    fn a_certificate_is_a_tenant_with_its_own_names_and_quota(sh: &Shell) {
        sh.passes(
            r#"unladen disk certs pki --client alice
            unladen disk certs pki --client bob,alice
            unladen disk certs other --client alice
            cp pki/ca-cert.pem other/clients/alice
            mkdir anonymous
            cp pki/ca-cert.pem anonymous
            serve_tcp --size 1G --temporary --tenant-quota 1M --tls-certificates pki --tls-verify-peer
            client "
def of(who): return connect('job', certificates=f'pki/clients/{who}')
alice, bob = of('alice'), of('bob')
alice.pwrite(b'a' * M, 0)
expect('alice finds her disk again', b'a', of('alice').pread(1, 0))
expect('the same name is another disk for bob', b'\0', bob.pread(1, 0))
expect('her quota is full', 'ENOSPC', outcome(alice.pwrite, b'a', M))
expect('his is not', 'ok', outcome(bob.pwrite, b'b', M))
assert outcome(connect, 'job', certificates='anonymous') != 'ok', 'a client with no certificate is refused'
assert outcome(connect, 'job', certificates='other/clients/alice') != 'ok', 'so is one from another authority'
assert outcome(connect, uri='nbd://localhost:$port') != 'ok', 'so is one without TLS'
expect('the tenants', ['alice', 'bob'], [disk['tenant'] for disk in listed()])"
            expect 'the list has two lines of heading and two disks' 4 "$(unladen disk list localhost:$port | wc -l)"
            cat server.log >&2"#,
        )
        .says("it did not start TLS");
    }

    #[needs(LIBNBD)]
    fn what_is_sent_in_the_clear_behind_starttls_is_not_obeyed(sh: &Shell) {
        sh.passes(
            r#"unladen disk certs pki
            serve --size 1M --tls=require --tls-certificates pki
            client "
bare = Bare()
bare.socket.sendall(b'\0\0\0\3IHAVEOPT\0\0\0\5\0\0\0\0' + b'IHAVEOPT\0\0\0\1\0\0\0\0')
expect('a TLS alert follows the reply to STARTTLS', 21, bare.receive(27)[20])
assert bare.is_closed()""#,
        );
    }

    #[needs(NBDINFO, Tool("certtool"), Tool("nbdkit"))]
    fn certificates_and_revocations_pass_between_us_and_nbdkit(sh: &Shell) {
        sh.passes(
            r#"unladen disk certs pki
            expect 'the three keys are private' '600 600 600' "$(stat -c %a pki/*-key.pem)"
            ask='nbdinfo --size "nbds+unix://localhost/?socket=$unixsocket&tls-certificates=pki"'
            expect 'nbdkit takes our certificates' 1048576 \
                "$(nbdkit -U - --tls=require --tls-certificates=pki --tls-verify-peer memory 1M --run "$ask")"

            rm -r pki
            mkdir pki
            cd pki
            for role in ca server client; do certtool --generate-privkey --bits 2048 >$role-key.pem; done
            printf 'cn = authority\nca\ncert_signing_key\ncrl_signing_key\n' >ca.info
            certtool --generate-self-signed --load-privkey ca-key.pem --template ca.info --outfile ca-cert.pem
            ca='--load-ca-certificate ca-cert.pem --load-ca-privkey ca-key.pem'
            for role in server client; do
                printf 'cn = localhost\ntls_www_%s\nencryption_key\nsigning_key\n' $role >$role.info
                certtool --generate-certificate $ca --load-privkey $role-key.pem --template $role.info --outfile $role-cert.pem
            done
            size() { unladen disk serve --size 2M -p 0 --tls-certificates . --tls-verify-peer --run 'nbdinfo --size "$uri"'; }
            expect "we take certtool's" 2097152 "$(size)"
            sed -i '1s/^/\xef\xbb\xbf/; s/$/\r\n/' server-cert.pem server-key.pem
            expect 'however they were saved' 2097152 "$(size)"
            printf 'crl_next_update = 9\ncrl_number = 1\n' >crl.info
            certtool --generate-crl $ca --load-certificate client-cert.pem --template crl.info --outfile ca-crl.pem
            expect 'a revoked client is refused' 1 "$(status size)""#,
        )
        .says("Revoked");
    }

    #[needs(NBDINFO)]
    fn a_failed_handshake_is_explained_even_as_the_server_ends(sh: &Shell) {
        sh.prints(
            r#"for name in ours other; do unladen disk certs $name --host localhost 2>&-; done; cp ours/ca-cert.pem other
            # On one CPU the client is often gone before the connection's thread goes on.
            taskset -pc $(grep -oP 'Cpus_allowed_list:\s\K\d+' /proc/self/status) $$ >/dev/null
            for _ in {1..30}; do
                unladen disk serve --size 1M -U sock --tls-certificates ours --tls-verify-peer \
                    --run 'exec nbdinfo "nbds+unix://?socket=sock&tls-certificates=other&tls-verify-peer=false" 2>&-' 2>&1 || :
            done | grep -c 'ended connection'"#,
            "30",
        );
    }

    fn bad_certificates_are_named_and_none_is_ever_replaced(sh: &Shell) {
        sh.passes("unladen disk certs pki --host a.example; cp -r pki before
            unladen disk certs pki --host a.example; diff -r pki before");
        let serve = "unladen disk serve --size 1M --run true --tls-certificates";
        for (command, message) in [
            (format!("{serve} none"), "cannot read none/server-cert.pem"),
            (format!("{serve} pki --tls=off --tls-verify-peer"), "use --tls=require"),
            ("unladen disk certs pki --host elsewhere".into(), "move server-cert.pem"),
            ("unladen disk certs new --host 'a b'".into(), "neither a host name nor an address"),
            ("unladen disk certs pki --client ../up".into(), "cannot name a client"),
            (format!("cp pki/client-key.pem pki/server-key.pem; status {serve} pki"), "is the key of"),
            (format!("echo junk >pki/server-key.pem; status {serve} pki"), "no unencrypted PEM section"),
            ("cp pki/client-key.pem pki/ca-key.pem; status unladen disk certs pki --client a".into(), "is not the key"),
        ] {
            let script = if command.contains("status") { command } else { format!("status {command}") };
            sh.prints(&script, "125").says(message);
        }
    }
}
